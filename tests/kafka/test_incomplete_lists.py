"""`threshold status --children` exits with 0 only for a whole list."""

from click.testing import CliRunner

from processor.cli import main
from tests.support import wait_until
from tests.web.site import register, results


def test_a_list_that_cannot_be_complete_fails_with_its_cause(deployment):
    worker = deployment.start_worker(retention_seconds=1)
    deployment.send(
        *(register("forgotten", expected=2), results("forgotten", "a", "b")),
        *(register("named", expected=3, min_successes=1, children=list("abc")), results("named", (), "a")),
        register("part-named", expected=200, children=list("abc")),
        register("unnamed", expected=2),
        register("uncounted", children=["a"]),
    )
    deployment.wait_drained()

    def listed(parent, kind):
        arguments = ["status", parent, "--children", kind, "--url", worker.url]
        done = CliRunner().invoke(main, arguments, env=deployment.environment(), catch_exceptions=False)
        return done.exit_code, done.stdout, done.stderr

    assert (listed("named", "failed"), listed("named", "missing")) == ((0, "a\tAC04\n", ""), (0, "b\nc\n", ""))
    wait_until(lambda: not listed("forgotten", "failed")[1], "the children to be forgotten")
    assert listed("forgotten", "missing") == (0, "", "")
    for parent, kind, rows, cause in [
        ("forgotten", "failed", "", "retention"),
        ("part-named", "missing", "a\nb\nc\n", "3 of the 200"),
        ("unnamed", "missing", "", "declares children"),
        ("uncounted", "missing", "a\n", "expected is known"),
    ]:
        code, printed, error = listed(parent, kind)
        assert (code, printed) == (1, rows)
        assert cause in error

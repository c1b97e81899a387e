"""A user's mistake is named before anything is sent or started."""

import os

import pytest
from click.testing import CliRunner

from processor.cli import main
from processor.client import Client, ClientError
from processor.client.packing import pack_results
from processor.localkafka import free_port
from processor.settings import SettingsError, load_settings

TABLE = "parent_id,child_id,status,timestamp\np,c,success,02/01/2027 17:00\n"


@pytest.fixture(autouse=True)
def _no_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("THRESHOLD_", "IPF_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("gc.set_threshold", lambda *_: None)


def threshold(*arguments, content=None):
    return CliRunner().invoke(main, arguments, content, catch_exceptions=False)


@pytest.mark.parametrize(
    ("pattern", "code", "printed"),
    [
        ("%d/%m/%Y %H:%M", 0, "1 result counted"),
        ("%d/%m/%Y %H:%m", 2, "each once"),
        ("dd/MM/yyyy HH:mm", 2, "use strptime's codes"),
        ("%Y.%m.%d %H:%M", 1, "what fits the --time-format, '%Y.%m.%d %H:%M'"),
    ],
)
def test_a_time_format_is_checked(pattern, code, printed):
    done = threshold("replay", "-", "--timezone=UTC", f"--time-format={pattern}", content=TABLE)
    assert done.exit_code == code
    assert printed in done.output


def test_an_empty_parent_does_not_show_the_rejects_of_all():
    done = threshold("rejects", "--parent=", f"--brokers=127.0.0.1:{free_port()}")
    assert done.exit_code == 2
    assert "PARENT is empty" in done.stderr


async def test_an_absent_broker_comes_with_its_fix():
    brokers = f"127.0.0.1:{free_port()}"
    with pytest.raises(ClientError, match=f"^Cannot connect to Kafka at {brokers}; start it, or check the brokers"):
        await Client(load_settings(brokers=brokers)).__aenter__()


@pytest.mark.parametrize(
    ("status", "expected", "error", "message"),
    [
        (True, None, TypeError, "status is bool"),
        (None, None, TypeError, "status is NoneType"),
        ("", None, ValueError, "status is empty"),
        ("success", -1, ValueError, "expected is -1"),
        ("success", 2.5, ValueError, "expected is 2.5"),
        ("success", 10**11, ValueError, "use at most 10000000000"),
    ],
)
async def test_a_result_that_no_worker_would_take_raises(status, expected, error, message):
    with pytest.raises(error, match=message):
        await Client().report("p", "c", status, expected=expected)


@pytest.mark.parametrize(
    ("terms", "error", "message"),
    [
        ({"timeout_seconds": float("nan")}, ValueError, "timeout_seconds is nan"),
        ({"timeout_seconds": float("inf")}, ValueError, "timeout_seconds is inf"),
        ({"deadline": "2030-01-01T00:00:00Z"}, TypeError, "deadline is str"),
    ],
)
async def test_a_deadline_that_cannot_be_sent_raises(terms, error, message):
    with pytest.raises(error, match=message):
        await Client().register("p", **terms)


@pytest.mark.parametrize(
    ("succeeded", "failed", "message"),
    [(["a", ""], [], "child_id is empty"), ([], {"é" * 129: "why"}, "has 258 bytes"), ([True], [], "got `bool`")],
)
def test_a_bad_id_among_many_raises(succeeded, failed, message):
    with pytest.raises(ValueError, match=message):
        list(pack_results("p", succeeded, failed))


@pytest.mark.parametrize("token", ["hunter2\n", "hunter2 ", "hunter2€"])
def test_a_token_that_no_header_could_carry_is_refused(token):
    with pytest.raises(SettingsError, match=r"^http_token is not valid; use printable ASCII"):
        load_settings(http_token=token)


def test_a_tilde_is_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "token").write_text("hunter2\n")
    (tmp_path / "settings.toml").write_text('data_dir = "~/state"\nhttp_token_file = "~/token"')
    settings = load_settings(config="~/settings.toml")
    assert (settings.data_dir, settings.http_token.get_secret_value()) == (tmp_path / "state", "hunter2")

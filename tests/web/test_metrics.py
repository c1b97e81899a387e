import re
import subprocess
from pathlib import Path

import yaml

from tests.support import require_program
from tests.web.site import ODD_IDS, samples, total

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "k8s/components/prometheus/alerts.yaml"
ALERT_CASES = Path(__file__).with_name("alert_cases.yaml")
OPERATIONS = ROOT / "docs/operations.md"


def promtool(*arguments, text=None):
    done = subprocess.run([require_program("promtool"), *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_counts_what_was_committed(site):
    workers = site.workers
    assert total(workers, "results_total", disposition="counted") == 3 + 1 + 1 + 4999 + 120 + len(ODD_IDS)
    assert total(workers, "results_total", disposition="duplicate") == 1
    assert total(workers, "results_total", disposition="pending") == 1
    assert total(workers, "outcomes_total", outcome="THRESHOLD_PASSED") == total(workers, "summaries_total") == 2
    assert total(workers, "rejects_total", code="malformed") == total(workers, "rejects_total") == 1
    assert total(workers, "routed_total", kind="roll_up") == 1
    assert total(workers, "commit_duration_seconds_count") >= 4
    assert total(workers, "open_parents") == 4 + len(ODD_IDS)
    assert total(workers, "partition_restored") == 4
    assert total(workers, "lag_offsets") == 0
    assert max(sample.value for sample in samples(workers, "oldest_open_parent_age_seconds")) >= 95 * 60


def test_metrics_pass_promtool_and_show_no_id(site):
    text = site.workers[0].get("/metrics")[1]
    promtool("check", "metrics", text=text)
    labels = set(re.findall(r'(\w+)="', text)) - {"work", "cause"}  # Those two show only in a stall.
    assert labels == {"disposition", "outcome", "code", "kind", "le", "partition", "topic", "request"}


def test_alerts_and_the_manual_name_real_metrics(site):
    served = set(re.findall(r"# TYPE (threshold_\w+)", site.workers[0].get("/metrics")[1]))
    assert {name.removesuffix("_bucket") for name in re.findall(r"threshold_\w+", ALERTS.read_text())} <= served
    assert set(re.findall(r"^\| `(threshold_\w+)", OPERATIONS.read_text(), re.MULTILINE)) == served


def test_the_manual_quotes_messages_that_exist():
    table = OPERATIONS.read_text().partition("| The message holds")[2].partition("\n\n")[0]
    quotes = [quote for row in table.splitlines()[2:] for quote in re.findall("`(.+?)`", row.split("|")[1])]
    source = "".join(path.read_text() for path in ROOT.glob("processor/**/*.py"))
    assert quotes
    assert [quote for quote in quotes if quote not in source] == []


def test_each_alert_fires_when_it_should_and_has_a_remedy():
    promtool("check", "rules", "--lint-fatal", ALERTS)
    promtool("test", "rules", ALERT_CASES)
    alerts = {rule["alert"] for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]}
    assert set(re.findall(r'alertname="(\w+)"', ALERT_CASES.read_text())) == alerts
    assert set(re.findall(r"^\| `(Threshold\w+)`", OPERATIONS.read_text(), re.MULTILINE)) == alerts

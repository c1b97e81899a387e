import os
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from processor.cli import COMMANDS, main
from processor.cli.options import with_settings
from processor.connection import connection_options
from processor.settings import IPF_VARIABLE, SECRETS, Settings, SettingsError, allowed_values, load_settings

DOCS = Path(__file__).parents[2] / "docs"
LOGIN = {"sasl_mechanism": "PLAIN", "sasl_username": "u", "sasl_password": "hunter2"}
GRANT = {"sasl_mechanism": "OAUTHBEARER", "oauth_client_id": "c", "oauth_client_secret": "hunter2"}


@pytest.fixture(autouse=True)
def _no_variables(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("THRESHOLD_", "IPF_")):
            monkeypatch.delenv(name)


@pytest.fixture
def file(tmp_path):
    def write(text, name="settings.toml"):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return write


def run(*arguments, **variables):
    @click.command()
    @with_settings()
    def show(settings):
        click.echo(f"{settings.percentage} {settings.skip_expired_input}")

    return CliRunner().invoke(show, arguments, env=variables)


def refusal(**values):
    with pytest.raises(SettingsError) as caught:
        connection_options(load_settings(**values))
    return str(caught.value)


def test_flags_beat_variables_and_variables_beat_the_file(file):
    config = file("percentage = 10\nskip_expired_input = true")
    both = {"THRESHOLD_PERCENTAGE": "30", IPF_VARIABLE: "20"}
    assert run().stdout == "100 False\n"
    assert run("--config", config).stdout == run(THRESHOLD_CONFIG=config).stdout == "10 True\n"
    assert run("--config", config, **{IPF_VARIABLE: "20"}).stdout == "20 True\n"
    assert run("--config", config, **both).stdout == "30 True\n"
    assert run("--config", config, "--percentage", "0", "--no-skip-expired-input", **both).stdout == "0 False\n"


@pytest.mark.parametrize(
    "key", ["ipf.debulker.threshold.percentage", '"ipf.debulker.threshold.percentage"', "PERCENTAGE"]
)
def test_the_file_sets_the_percentage_exactly(file, key):
    assert load_settings(config=file(f"{key}=99.9")).percentage == Decimal("99.9")


def test_lists_come_from_variables_or_arrays(file, monkeypatch):
    monkeypatch.setenv("THRESHOLD_SUCCESS_WORDS", "ACSC, done")
    settings = load_settings(config=file('failure_words = ["RJCT"]\nbrokers = ["a:1", "[::1]:2"]'))
    assert (settings.success_words, settings.failure_words) == (("ACSC", "done"), ("RJCT",))
    assert settings.brokers == "a:1,[::1]:2"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"percentage": 120}, "percentage is 120; use 0 to 100"),
        ({"percentage": "nan"}, "percentage is 'nan'; use 0 to 100"),
        ({"percentage": "1e-31"}, "percentage is 1E-31; use at most 30 decimals"),
        ({"partitions": True}, "partitions is True; use 1 to 10000"),
        ({"memory_mib": 100}, "memory_mib is 100; use 256 or more"),
        ({"timeout_seconds": "inf"}, "timeout_seconds is 'inf'; use more than 0"),
        ({"brokers": "kafka://a:1"}, "brokers is 'kafka://a:1'; use host:port"),
        ({"brokers": "a:99999"}, "brokers is 'a:99999'; use host:port"),
        ({"brokers": "u:hunter2@a:1"}, "brokers is not valid; use host:port"),
        ({"app_id": ".."}, "app_id is '..'; use 1 to 200"),
        ({"input_topic": "a b"}, "input_topic is 'a b'; use 1 to 200"),
        ({"status_preset": "iso"}, "status_preset is 'iso'; use iso20022-accepted or iso20022-settled"),
        ({"parent_retention_seconds": 5}, "parent_retention_seconds is 5; use at least retention_seconds"),
        ({"rejects_topic": "child-results"}, "input_topic and rejects_topic are both 'child-results'"),
        ({"app_id": "a", "input_topic": "a-routing"}, "input_topic and routing_topic are both 'a-routing'"),
        ({"success_words": "ok", "pending_words": "OK"}, "pending_words holds 'OK', which already means success"),
        ({"success_words": "Failed"}, "success_words holds 'Failed', which already means failure"),
        ({"sasl_password": "hunter2"}, "sasl_password is set, but sasl_mechanism is not"),
        ({"sasl_mechanism": "PLAIN", "sasl_username": "u"}, "sasl_mechanism PLAIN needs sasl_password or"),
        ({"security_protocol": "SASL_SSL"}, "security_protocol SASL_SSL needs sasl_mechanism"),
        (LOGIN | {"security_protocol": "SSL"}, "sasl_mechanism is set, but security_protocol is SSL"),
        (LOGIN | {"sasl_password_file": __file__}, "sasl_password and sasl_password_file are both set"),
        (LOGIN | {"sasl_password": ["hunter2"]}, "sasl_password is not valid"),
        ({"security_protocol": "PLAINTEXT", "ssl_ca_file": __file__}, "ssl_ca_file is set, but security_protocol"),
        ({"ssl_key_file": __file__}, "ssl_key_file is set, but ssl_cert_file is not"),
        ({"ssl_ca_file": "absent.pem"}, "ssl_ca_file is 'absent.pem'; use the path of a readable file"),
        ({"ssl_ca_file": __file__}, f"ssl_ca_file is {__file__!r} ("),
        ({"ssl_cert_file": __file__}, "ssl_cert_file, ssl_key_file and ssl_key_password do not give"),
        ({"http_token_file": "absent"}, "http_token_file is 'absent' (No such file or directory)"),
        ({"sasl_mechanism": "OAUTHBEARER"}, "OAUTHBEARER without oauth_token_url needs oauth_token"),
        (GRANT | {"oauth_token_url": "http://login.invalid"}, "oauth_token_url would carry the secret unencrypted"),
    ],
)
def test_a_bad_value_is_named_with_its_fix(values, message):
    text = refusal(**values)
    assert text.startswith(message)
    assert "hunter2" not in text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("percentge = 80", "sets 'percentge', which is not a setting; did you mean percentage?"),
        ("ipf.debulker.threshold.percent = 80", "did you mean ipf.debulker.threshold.percentage?"),
        ("percentage = 80\nipf.debulker.threshold.percentage = 90", "gives percentage two values"),
        ("brokers = a:1", "is not TOML: Invalid value (at line 1, column 11)"),
    ],
)
def test_a_bad_file_is_refused(file, text, message):
    assert message in refusal(config=file(text))


def test_a_mistake_is_one_line_and_exit_code_2():
    result = run("--percentage", "120")
    assert (result.exit_code, result.output) == (2, "Error: percentage is '120'; use 0 to 100\n")


def test_a_misspelt_variable_is_pointed_out_and_a_service_link_is_not():
    result = run(THRESHOLD_PERCENTGE="80", THRESHOLD_SERVICE_HOST="x", THRESHOLD_PORT_6066_TCP="x")
    assert result.stderr == "Warning: THRESHOLD_PERCENTGE is not a setting; did you mean THRESHOLD_PERCENTAGE?\n"


def test_a_secret_comes_from_its_file_and_is_never_shown(file):
    settings = load_settings(sasl_mechanism="plain", sasl_username="u", sasl_password_file=file("hunter2\n", "secret"))
    assert connection_options(settings)["sasl_plain_password"] == "hunter2"
    assert "hunter2" not in repr(settings)


@pytest.mark.parametrize("name", SECRETS)
def test_a_secret_has_no_flag(name):
    assert "No such option" in run(f"--{name.replace('_', '-')}", "x").stderr


def test_a_login_is_encrypted_unless_plain_text_is_asked_for():
    options = connection_options(load_settings(**LOGIN))
    assert options["security_protocol"] == "SASL_SSL"
    assert options["ssl_context"].check_hostname
    assert "ssl_context" not in connection_options(load_settings(**LOGIN, security_protocol="SASL_PLAINTEXT"))


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "processor", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"pydantic", "faust", "aiokafka", "rich", "numpy", "asyncio"}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_and_is_in_the_docs(name):
    assert CliRunner().invoke(main, [name, "--help"]).exit_code == 0
    assert f"`threshold {name}" in (DOCS / "commands.md").read_text()


def test_the_docs_list_every_setting_with_its_default_and_range():
    rows = re.findall(r"^\| `(\w+)` \| (.*?) \| (.*?) \|", (DOCS / "settings.md").read_text(), re.MULTILINE)
    assert {name: (default.lower(), allowed) for name, default, allowed in rows} == {
        name: ("none" if field.default in (None, ()) else f"`{field.default}`".lower(), allowed_values(field))
        for name, field in Settings.model_fields.items()
    }

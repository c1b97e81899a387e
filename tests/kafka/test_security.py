"""Every worker and client that logs in here has only the rights that docs/security.md lists."""

import asyncio
import json
import re
import ssl
import time
from base64 import b64encode
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from click.testing import CliRunner

from processor.cli import main
from processor.client import Client, ClientError
from processor.kafka.protocol import MetadataRequest
from processor.settings import load_settings
from tests.support import Deployment, wait_until
from tests.support.secured import BRIEF_SECONDS, KEY_PASSWORD, PASSWORD, SecuredKafka, token_for
from tests.support.wire import connected

ACLS = re.findall(
    r"^\| (\w+) \| (\w+) \| `(.+)` \| (.+) \|$", (Path(__file__).parents[2] / "docs/security.md").read_text(), re.M
)


@pytest.fixture(scope="module")
def secured(tmp_path_factory, kafka_version):
    with SecuredKafka(tmp_path_factory.mktemp("secured"), kafka_version) as kafka:
        yield kafka


@pytest.fixture
def deployment(secured):
    with Deployment(secured.bootstrap) as deployment:
        deployment.create_topics(internal=True)
        deployment.client.create_topic(deployment.updates_topic)
        deployment.settings["updates_topic"] = deployment.updates_topic
        secured.allow(
            (who, kind, name.format(**vars(deployment)), operation)
            for who, kind, name, operations in ACLS
            for operation in operations.split(", ")
        )
        yield deployment


def login(kafka, method, user):
    """The settings with which `user` connects. Every secret comes from a file."""

    def secret(text):
        path = kafka.files / f"{method}-{user}.secret"
        path.write_text(text + "\n")
        return path

    trust = {"ssl_ca_file": kafka.files / "ca.pem"}
    if method == "TLS":
        return trust | {"brokers": kafka.address("TLS")}
    if method == "MUTUAL":
        pair = {"ssl_cert_file": kafka.files / f"{user}.pem", "ssl_key_file": kafka.files / f"{user}.key"}
        return trust | pair | {"brokers": kafka.address("MUTUAL"), "ssl_key_password_file": secret(KEY_PASSWORD)}
    sasl = trust | {"brokers": kafka.address("LOGIN"), "sasl_mechanism": method}
    if method == "OAUTHBEARER":
        return sasl | {"oauth_token_file": secret(token_for(user))}
    return sasl | {"sasl_username": user, "sasl_password_file": secret(PASSWORD)}


def connect(deployment, settings):
    return Client(load_settings(**deployment.settings | settings), request_timeout_seconds=10)


def cancel(deployment, settings):
    return CliRunner().invoke(main, ["cancel", "p", "--wait", "0"], env=deployment.environment(**settings))


@pytest.mark.parametrize("method", ["TLS", "MUTUAL", "PLAIN", "SCRAM-SHA-512", "OAUTHBEARER"])
async def test_worker_and_clients_do_all_their_work_and_log_no_secret(secured, deployment, method, caplog):
    caplog.set_level("DEBUG", "aiokafka")
    settings = login(secured, method, "worker")
    worker = deployment.start_worker(**settings, log_level="DEBUG")
    async with connect(deployment, login(secured, method, "sender")) as sender:
        await sender.register("batch", expected=1, reports_to="file")
        await sender.report("batch", "a", "success")
        await sender.report("batch", "b", "unheard-of")
        await sender.flush()
        await sender.register("file", expected=2, timeout_seconds=0.1)
    async with connect(deployment, login(secured, method, "reader")) as reader:
        assert (await reader.outcome("batch", timeout=90)).outcome == "THRESHOLD_PASSED"
        file = await reader.summary("file", timeout=90)
        assert (file.closed_by, file.succeeded) == ("deadline", 1)
        assert [reject.code async for reject in reader.rejects(follow=False)] == ["malformed"]
        assert (await reader.find(deployment.updates_topic, "file", timeout=90)).key == b"file"
    assert worker.stop() == 0

    logs = worker.log() + caplog.text
    assert "Authoriz" not in logs
    token = settings["oauth_token_file"].read_text().strip() if method == "OAUTHBEARER" else PASSWORD
    assert not [secret for secret in (PASSWORD, KEY_PASSWORD, token) if secret in logs]


def test_a_worker_restores_from_an_empty_disk(secured, deployment):
    worker = deployment.start_worker(**login(secured, "SCRAM-SHA-256", "worker"))
    deployment.send({"parent_id": "p", "child_id": "a", "status": "success", "expected": 2})
    deployment.wait_drained()
    assert worker.stop() == 0
    worker.wipe()
    worker.start()
    deployment.send({"parent_id": "p", "child_id": "b", "status": "success"})
    assert [outcome["succeeded"] for outcome in deployment.outcomes(1)] == [2]


def test_a_wrong_authority_host_name_or_login_is_refused_with_its_cause(secured, deployment):
    tls, plain = login(secured, "TLS", "sender"), login(secured, "PLAIN", "sender")
    wrong_password = {"sasl_password_file": None, "sasl_password": "wrong-" + PASSWORD}
    expired = {"oauth_token_file": None, "oauth_token": token_for("sender", -3600)}
    for settings, cause in [
        (tls | {"ssl_ca_file": secured.files / "other-ca.pem"}, "certificate verify failed"),
        (tls | {"ssl_ca_file": None, "security_protocol": "SSL"}, "certificate verify failed"),
        (tls | {"brokers": tls["brokers"].replace("localhost", "127.0.0.1")}, "IP address mismatch"),
        (tls | {"brokers": secured.address("MUTUAL")}, "Cannot connect"),
        (plain | wrong_password, "Invalid username or password"),
        (plain | wrong_password | {"sasl_mechanism": "SCRAM-SHA-256"}, "invalid credentials"),
        (login(secured, "OAUTHBEARER", "sender") | expired, "refused the OAuth token"),
    ]:
        refused = cancel(deployment, settings)
        assert (refused.exit_code, cause in refused.stderr) == (1, True), refused.output
        assert PASSWORD not in refused.output
    assert deployment.client.read(deployment.input_topic) == []
    assert cancel(deployment, tls).exit_code == cancel(deployment, plain).exit_code == 0


def test_a_worker_that_cannot_connect_logs_the_cause_and_takes_a_renewed_token(secured, deployment):
    tls, oauth = login(secured, "TLS", "worker"), login(secured, "OAUTHBEARER", "worker")
    wrong_password = {"sasl_password_file": None, "sasl_password": "wrong-" + PASSWORD}
    oauth["oauth_token_file"].write_text(token_for("worker", -3600))
    causes = {
        "certificate verify failed": tls | {"ssl_ca_file": secured.files / "other-ca.pem"},
        "IP address mismatch": tls | {"brokers": tls["brokers"].replace("localhost", "127.0.0.1")},
        "Invalid username or password": login(secured, "PLAIN", "worker") | wrong_password,
        "refused the OAuth token": oauth,
    }
    workers = {cause: deployment.start_worker(wait=False, **settings) for cause, settings in causes.items()}
    wait_until(lambda: all(cause in worker.log() for cause, worker in workers.items()), "each cause in its log")
    assert not any(worker.is_ready() for worker in workers.values())
    assert PASSWORD not in deployment.logs()
    oauth["oauth_token_file"].write_text(token_for("worker"))
    workers["refused the OAuth token"].wait_ready()


@pytest.mark.parametrize("method", ["SCRAM-SHA-512", "OAUTHBEARER"])
async def test_a_connection_logs_in_again_before_its_session_ends(secured, method):
    async with connected(**login(secured, method, "worker") | {"brokers": secured.address("BRIEF")}) as wire:
        two_sessions_later = time.monotonic() + 2 * BRIEF_SECONDS
        while time.monotonic() < two_sessions_later:
            # Nothing here retries, so a connection that the broker ends would raise.
            await asyncio.gather(*(wire.cluster.send(0, MetadataRequest([])) for _ in range(3)))
            await asyncio.sleep(0.05)


async def test_a_client_sends_on_after_its_session_has_ended(secured, deployment):
    settings = login(secured, "SCRAM-SHA-512", "sender") | {"brokers": secured.address("BRIEF")}
    async with connect(deployment, settings) as sender:
        await sender.cancel("before")
        await asyncio.sleep(BRIEF_SECONDS)
        await sender.cancel("after")
    assert {record.key() for record in deployment.client.read(deployment.input_topic)} == {b"before", b"after"}


async def test_an_authority_without_key_usage_is_trusted_under_the_defaults_of_python_3_13(secured, monkeypatch):
    def strict(create=ssl.create_default_context, **options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    settings = login(secured, "TLS", "worker")
    with pytest.raises(ssl.SSLCertVerificationError, match="key usage"):
        await asyncio.open_connection("localhost", secured.ports["TLS"][0], ssl=strict(cafile=settings["ssl_ca_file"]))
    monkeypatch.setattr(ssl, "create_default_context", strict)
    async with connected(**settings) as wire:
        assert list(wire.cluster.brokers.addresses) == [0]


async def test_the_authorizer_refuses_what_is_not_granted(secured, deployment):
    async with connect(deployment, login(secured, "PLAIN", "reader")) as reader:
        with pytest.raises(ClientError, match="this user may not see it"):
            await reader.cancel("p")
    with pytest.raises(ClientError, match="TopicAuthorizationFailed"):
        async with connect(deployment, login(secured, "PLAIN", "worker")) as worker:
            await worker.cancel("p")
    async with connect(deployment, login(secured, "PLAIN", "worker")) as worker:
        with pytest.raises(ClientError, match="TopicAuthorizationFailed"):
            await worker.outcome("p", timeout=90)


async def test_a_renewed_token_file_serves_new_connections(secured, deployment):
    settings = login(secured, "OAUTHBEARER", "reader")
    async with connect(deployment, settings) as reader:
        assert [outcome async for outcome in reader.outcomes(follow=False)] == []
        settings["oauth_token_file"].write_text(token_for("worker"))
        with pytest.raises(ClientError, match="TopicAuthorizationFailed"):
            await reader.outcome("p", timeout=90)
        settings["oauth_token_file"].write_text(token_for("reader"))
        assert [outcome async for outcome in reader.outcomes(follow=False)] == []


@pytest.mark.parametrize(("lifetime_seconds", "is_reused"), [(3600, True), (0, False)])
async def test_client_credentials_buy_a_token_for_as_long_as_it_lasts(secured, deployment, lifetime_seconds, is_reused):
    forms = []

    async def grant(request):
        if request.headers["Authorization"] != "Basic " + b64encode(b"billing:p%3Aw").decode():
            raise web.HTTPUnauthorized
        forms.append(dict(await request.post()))
        return web.json_response({"access_token": token_for("sender"), "expires_in": lifetime_seconds})

    endpoint = web.Application()
    endpoint.router.add_post("/token", grant)
    async with TestServer(endpoint) as server:
        settings = login(secured, "OAUTHBEARER", "sender") | {
            "oauth_token_file": None,
            "oauth_token_url": str(server.make_url("/token")),
            "oauth_client_id": "billing",
            "oauth_client_secret": "p:w",
            "oauth_scope": "kafka",
            "oauth_extensions": "logicalCluster=one",
        }
        async with connect(deployment, settings) as sender:
            await sender.cancel("p")
        with pytest.raises(ClientError, match="Cannot connect"):
            await connect(deployment, settings | {"oauth_client_secret": "wrong"}).__aenter__()
    assert forms[0] == {"grant_type": "client_credentials", "scope": "kafka"}
    assert (len(forms) == 1) == is_reused
    assert [json.loads(record.value())["type"] for record in deployment.client.read(deployment.input_topic)] == [
        "cancel"
    ]

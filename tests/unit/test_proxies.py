"""Behind a proxy, the request for an OAuth token goes through it, and the image's health check does not."""

import asyncio
import sys

import pytest
from aiokafka.errors import KafkaConnectionError

from processor.connection import connection_options
from processor.settings import load_settings
from tests.deploy.manifests import image


@pytest.fixture
async def server(monkeypatch):
    """Starts a server on loopback that gives one status to all. Gives its address, and each request's first line."""
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    servers = []

    async def start(status):
        requests = []

        async def answer(reader, writer):
            requests.append((await reader.read(4096)).partition(b" HTTP/")[0])
            writer.write(b"HTTP/1.1 %d -\r\nContent-Length: 0\r\n\r\n" % status)
            writer.close()

        servers.append(await asyncio.start_server(answer, "127.0.0.1"))
        return f"127.0.0.1:{servers[-1].sockets[0].getsockname()[1]}", requests

    yield start
    for each in servers:
        each.close()


@pytest.mark.parametrize(
    ("scheme", "no_proxy", "is_proxied"), [("https", "", True), ("https", "127.0.0.1", False), ("http", "", False)]
)
async def test_a_token_is_requested_through_the_proxy_for_https(server, monkeypatch, scheme, no_proxy, is_proxied):
    (proxy, proxied), (issuer, direct) = await server(407), await server(401)
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://user:hunter2@{proxy}")
    monkeypatch.setenv("no_proxy", no_proxy)
    settings = load_settings(
        sasl_mechanism="OAUTHBEARER",
        oauth_token_url=f"{scheme}://{issuer}/token",
        oauth_client_id="billing",
        oauth_client_secret="secret",
    )
    with pytest.raises(KafkaConnectionError, match="gave no token") as refusal:
        await connection_options(settings)["sasl_oauth_token_provider"].token()
    assert (proxied, len(direct)) == (([f"CONNECT {issuer}".encode()], 0) if is_proxied else ([], 1))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(("status", "code"), [(200, 0), (503, 1)])
async def test_the_health_check_asks_the_worker_itself(server, status, code):
    (proxy, proxied), (worker, direct) = await server(200), await server(status)
    [[_, *arguments]] = image().probes
    env = {"http_proxy": f"http://{proxy}", "THRESHOLD_HTTP_PORT": worker.partition(":")[2]}
    check = await asyncio.create_subprocess_exec(sys.executable, *arguments, env=env)
    assert (await check.wait(), proxied, direct) == (code, [], [b"GET /readyz"])

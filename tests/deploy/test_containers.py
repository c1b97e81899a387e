"""Runs workers with exactly the command, variables and user that each deployment file gives."""

import json
import os
import sys

import pytest

from processor.localkafka import Tether, kafka_classpath
from tests.deploy.manifests import compose, compose_worker, kubernetes_worker
from tests.deploy.sandbox import Network
from tests.support import require_program, wait_until

TOKEN = "a-token-for-this-test"
BROKER = """
import json, signal, sys
from processor.localkafka import LocalKafka
with LocalKafka(version=sys.argv[1], properties=json.loads(sys.argv[2])):
    print("started", flush=True)
    signal.pause()
"""


@pytest.fixture(scope="module")
def network():
    if os.geteuid() != 0 and not os.environ.get("CI"):
        pytest.skip("network namespaces need root")
    with Tether() as tether:
        yield Network(tether)
        for log in tether.directory.glob("*/log"):
            print(f"--- {log.parent.name}\n{log.read_text()}")


@pytest.fixture(scope="module")
def broker(network, kafka_version):
    """Kafka with the Compose file's variables, turned into properties as its image does."""
    variables = compose()["services"]["kafka"]["environment"]
    properties = {name.removeprefix("KAFKA_").lower().replace("_", "."): value for name, value in variables.items()}
    host = network.add_host("kafka", "kafka.kafka.svc.cluster.local")
    properties["log.dirs"] = str(host.directory / "data")
    kafka_classpath(kafka_version)  # The private network has no way out, so fetch first.
    command = [sys.executable, "-c", BROKER, kafka_version or "", json.dumps(properties)]
    host.start_trusted(command, os.environ | {"TMPDIR": str(host.directory)})
    assert wait_until(host.log.read_text, "the broker") == "started\n"
    return host


@pytest.mark.parametrize("describe", [compose_worker, kubernetes_worker])
def test_two_workers_decide_parents_and_answer_for_each_other(network, broker, describe):
    kcat, curl = require_program("kcat"), require_program("curl")
    name = describe.__name__.replace("_", "-")
    hosts = [network.add_host(f"{name}-{number}") for number in range(2)]
    workers = {host: describe(TOKEN, host.address) for host in hosts}
    for host, container in workers.items():
        host.start_container(container)

    def healthy():
        return all(host.run(*probe).returncode == 0 for host in hosts for probe in workers[host].probes)

    wait_until(healthy, "every probe to pass", interval=0.5)
    assert hosts[0].run("id", "-u").stdout.strip() not in ("", "0")
    writable = hosts[0].run("find", "/", "-maxdepth", "1", "-type", "d", "-writable").stdout
    assert writable.split() == [workers[hosts[0]].env["THRESHOLD_DATA_DIR"]]

    # Enough parents that each worker owns some.
    parents = [f"{name}-{number}" for number in range(16)]
    lines = "".join(f'{parent} {{"child_id": "c", "status": "success", "expected": 1}}\n' for parent in parents)
    assert broker.run(kcat, "-b", "kafka:9092", "-P", "-t", "child-results", "-K", " ", stdin=lines).returncode == 0

    def look_up(host, *options):
        urls = [f"http://{host.address}:6066/v1/parents/{parent}" for parent in parents]
        return broker.run(curl, "--silent", "--fail", *options, *urls).stdout.count('"outcome":"THRESHOLD_PASSED"')

    def each_answers_for_all():
        return all(look_up(host, "--oauth2-bearer", TOKEN) == len(parents) for host in hosts)

    wait_until(each_answers_for_all, "both workers to show every outcome", interval=0.5)
    assert look_up(hosts[0]) == 0
    assert [host.stop() for host in hosts] == [0, 0]

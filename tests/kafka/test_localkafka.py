import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from processor.localkafka import Listener, LocalKafka, LocalKafkaError, free_port
from tests.support import KafkaClient, has_ended, wait_until


def test_readers_see_only_committed_records(deployment):
    deployment.create_topics()
    producer = deployment.client.producer({"transactional.id": deployment.app_id})
    producer.init_transactions()
    for value, end in ((b'"aborted"', producer.abort_transaction), (b'"kept"', producer.commit_transaction)):
        producer.begin_transaction()
        producer.produce(deployment.outcomes_topic, value)
        producer.flush()
        end()
    assert deployment.outcomes(1) == ["kept"]


def test_three_nodes_keep_records_through_the_loss_of_a_leader(kafka_version):
    with LocalKafka(nodes=3, version=kafka_version, properties={"broker.session.timeout.ms": 3000}) as cluster:
        client = KafkaClient(cluster.bootstrap)
        client.create_topic("t")
        client.produce("t", [{"value": b"before"}])
        leader = client.partitions("t")[0].leader

        cluster.kill(leader)
        client.produce("t", [{"value": b"after"}])
        assert [record.value() for record in client.read("t", 2)] == [b"before", b"after"]
        assert leader not in client.partitions("t")[0].isrs

        cluster.start(leader)
        wait_until(lambda: len(client.partitions("t")[0].isrs) == 3, "the node to catch up")


def test_a_further_listener_takes_its_own_security_and_address(kafka_version):
    proxy_port = free_port()
    with LocalKafka(
        version=kafka_version,
        listeners={"SECURE": Listener("SASL_PLAINTEXT"), "PROXIED": Listener(advertised_ports=[proxy_port])},
        format_arguments=["--add-scram", "SCRAM-SHA-256=[name=user,password=secret]"],
        properties={
            "sasl.enabled.mechanisms": "SCRAM-SHA-256",
            "listener.name.secure.scram-sha-256.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
        },
    ) as broker:
        login = {"sasl.mechanism": "SCRAM-SHA-256", "sasl.username": "user", "sasl.password": "secret"}
        secure = KafkaClient(broker.address("SECURE"), {"security.protocol": "SASL_PLAINTEXT", **login})
        secure.create_topic("t")
        direct = KafkaClient(f"127.0.0.1:{broker.ports['PROXIED'][0]}")
        metadata = direct.admin.list_topics(timeout=60)
        assert ("t" in metadata.topics, metadata.brokers[0].port) == (True, proxy_port)


def test_the_broker_listens_on_loopback_only(kafka):
    sockets = psutil.Process(kafka.processes[0].pid).net_connections()
    assert {s.laddr.ip.removeprefix("::ffff:") for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_a_failed_start_quotes_the_cause_and_leaves_nothing(kafka_version):
    before = set(psutil.Process().children())
    broker = LocalKafka(version=kafka_version, properties={"num.io.threads": "many"})
    with pytest.raises(LocalKafkaError, match=r"num\.io\.threads"), broker:
        pass
    assert set(psutil.Process().children()) <= before
    assert not broker.directory.exists()


def test_a_port_in_use_is_named(kafka):
    [port] = kafka.ports["PLAINTEXT"]
    with pytest.raises(LocalKafkaError, match=f"port {port}"), LocalKafka(port=port):
        pass


@pytest.mark.parametrize("state", ["running", "paused"])
def test_nothing_outlives_a_killed_parent(state):
    script = """
import time
from processor.localkafka import Tether
tether = Tether()
child = tether.spawn(["sleep", "600"], tether.directory / "log")
print(child.pid, tether.directory, flush=True)
time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as parent:
        pid, directory = parent.stdout.readline().split()
        child = psutil.Process(int(pid))
        if state == "paused":
            child.suspend()
        parent.kill()
    wait_until(lambda: not Path(directory).exists(), "the directory to go")
    assert has_ended(child)

"""One application on a shared broker: its own ID, topics and worker processes."""

import json
import uuid

from processor.localkafka import Tether, free_port
from tests.support.cluster import KafkaClient
from tests.support.waiting import TIMEOUT_SECONDS, wait_until
from tests.support.worker import THRESHOLD, Worker, as_variables, clean_environment


class Deployment:
    """`settings` holds lower-case setting names and reaches every worker started afterwards.

    deployment.create_topics()
    deployment.send({"parent_id": "p", "child_id": "c", "status": "success", "expected": 1})
    worker = deployment.start_worker(percentage=80)
    [outcome] = deployment.outcomes(1)
    """

    def __init__(self, bootstrap, client_config=None, **settings):
        self.app_id = settings.get("app_id") or f"test-{uuid.uuid4().hex[:8]}"
        self.settings = {
            "brokers": bootstrap,
            "app_id": self.app_id,
            **{f"{kind}_topic": f"{self.app_id}-{kind}" for kind in ("input", "outcomes", "summaries", "rejects")},
            "partitions": 2,
            "session_timeout_seconds": 6,
            **settings,
        }
        self.input_topic = self.settings["input_topic"]
        self.outcomes_topic = self.settings["outcomes_topic"]
        self.summaries_topic = self.settings["summaries_topic"]
        self.rejects_topic = self.settings["rejects_topic"]
        self.updates_topic = f"{self.app_id}-updates"  # For a worker that is given it.
        self.routing_topic = f"{self.app_id}-routing"
        self.changelog_topic = f"{self.app_id}-parents-changelog"
        self.client = KafkaClient(bootstrap, client_config)
        self.workers = []
        self._tether = Tether()
        self.directory = self._tether.directory

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._tether.close()

    def environment(self, **settings):
        """The variables with which any `threshold` command addresses this deployment."""
        return clean_environment() | as_variables(self.settings | settings)

    def create_topics(self, partitions=None, internal=False):
        """Makes the topics that are still missing, ahead of any worker."""
        configs = dict.fromkeys([self.input_topic, self.outcomes_topic, self.summaries_topic, self.rejects_topic])
        if internal:
            configs |= {self.routing_topic: None, self.changelog_topic: {"cleanup.policy": "compact"}}
        for topic in configs.keys() - self.client.topics():
            self.client.create_topic(topic, partitions or self.settings["partitions"], configs[topic])

    def start_worker(self, wait=True, command=(THRESHOLD, "worker"), env=None, **settings):
        """A new worker with its own disk and port. `command` may be any launcher that reads THRESHOLD_* variables."""
        name = f"worker-{len(self.workers)}"
        own = {"data_dir": self.directory / name, "http_port": free_port()}
        worker = Worker(name, self._tether, command, self.settings | own | settings, env or {})
        self.workers.append(worker)
        return worker.start(wait)

    def send(self, *messages, config=None, **fields):
        """Sends each message as JSON under its `parent_id`. `fields` set key, partition, timestamp or headers."""
        records = ({"key": _key(message), "value": json.dumps(message), **fields} for message in messages)
        self.client.produce(self.input_topic, records, config)

    def send_raw(self, value, config=None, **fields):
        self.client.produce(self.input_topic, [{"value": value, **fields}], config)

    def outcomes(self, at_least=0, timeout=TIMEOUT_SECONDS):
        """Every committed outcome, decoded, once there are `at_least` that many."""
        return [json.loads(record.value()) for record in self.client.read(self.outcomes_topic, at_least, timeout)]

    def summaries(self, at_least=0, timeout=TIMEOUT_SECONDS):
        return [json.loads(record.value()) for record in self.client.read(self.summaries_topic, at_least, timeout)]

    def rejects(self, at_least=0, timeout=TIMEOUT_SECONDS):
        """Every committed reject, as a dict of `key`, `value`, `headers`, `code` and `message`."""
        return [_reject(record) for record in self.client.read(self.rejects_topic, at_least, timeout)]

    def wait_drained(self, timeout=TIMEOUT_SECONDS):
        """Waits until all input, with its forwards and roll-ups, is committed. Call it before asserting an absence.

        A record that the rules hold back, such as a cancel, is committed before it is applied: wait for its effect too.
        """

        def drained():
            if self.client.lag(self.app_id, self.input_topic):
                return False
            ends = self.client.end_offsets(self.routing_topic)
            caught_up = not self.client.lag(self.app_id, self.routing_topic)
            return caught_up and ends == self.client.end_offsets(self.routing_topic)

        wait_until(drained, "the workers to drain their input", timeout, interval=0.1)

    def logs(self):
        return "\n".join(f"--- {worker.name}\n{worker.log()[-20_000:]}" for worker in self.workers)


def _key(message):
    return None if message.get("parent_id") is None else str(message["parent_id"])


def _reject(record):
    headers = dict(record.headers())
    reason = {name: headers[f"threshold.reject.{name}"].decode() for name in ("code", "message")}
    return {"key": record.key(), "value": record.value(), "headers": headers, **reason}

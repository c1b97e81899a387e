"""Faults on Kafka, in the manner of those on workers."""

import time
from contextlib import suppress
from itertools import cycle

from confluent_kafka import KafkaException
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from tests.faults.faults import wait_or_miss
from tests.faults.proxy import ADD_PARTITIONS, FETCH, HEARTBEAT, PRODUCE
from tests.faults.trial import HANG_SECONDS
from tests.support import wait_until
from tests.support.quotas import set_quotas

OUTAGE_SECONDS = 60
QUOTA_BYTES_PER_SECOND = 10_000
# A fault that no worker has felt by then does not count.
BITE_SECONDS = 10


def _node(strike, asked_for):
    """The broker to which the worker last sent that kind of request."""
    ports = strike.member.proxy.last_port
    wait_or_miss(lambda: asked_for in ports, strike.patience_seconds)
    return strike.trial.kafka.ports["PLAINTEXT"].index(ports[asked_for])


def _kill_broker(strike, asked_for):
    with strike.moment():
        node = _node(strike, asked_for)
        strike.trial.kafka.kill(node)
    time.sleep(strike.rng.uniform(0, 3))
    strike.trial.kafka.start(node)


def kill_leader(strike):
    _kill_broker(strike, PRODUCE)


def kill_group_coordinator(strike):
    _kill_broker(strike, HEARTBEAT)


def kill_transaction_coordinator(strike):
    _kill_broker(strike, ADD_PARTITIONS)


def silence_broker(strike):
    """Its connections stay open, and nothing comes back."""
    with strike.moment():
        node = _node(strike, strike.rng.choice([PRODUCE, HEARTBEAT, ADD_PARTITIONS]))
        strike.trial.kafka.pause(node)
    time.sleep(strike.rng.uniform(2, 8))
    strike.trial.kafka.resume(node)


def too_few_in_sync(strike):
    """One of the topics that the workers write wants all three replicas, and a broker is away."""
    trial, names = strike.trial, strike.trial.deployment
    topic = strike.rng.choice([names.outcomes_topic, names.summaries_topic, names.routing_topic, names.changelog_topic])
    refusals = _count(strike, lambda proxy: proxy.too_few_replicas)
    _want_in_sync(trial, topic, 3)
    node = strike.rng.choice(trial.kafka.nodes)
    try:
        with strike.moment():
            trial.kafka.kill(node)
        wait_or_miss(refusals, BITE_SECONDS)
        time.sleep(strike.rng.uniform(0, 2))
    finally:
        trial.kafka.start(node)
        _want_in_sync(trial, topic, 2)


def _want_in_sync(trial, topic, replicas):
    entry = ConfigEntry("min.insync.replicas", str(replicas), incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", topic, incremental_configs=[entry])
    _insist(lambda: trial.client.admin.incremental_alter_configs([resource])[resource].result(), f"{topic} to change")


def _set_quota(trial, quota, rate):
    brokers = cycle(trial.kafka.bootstrap.split(","))
    _insist(lambda: set_quotas(next(brokers), trial.deployment.app_id, **{quota: rate}), f"{quota} to change")


def _insist(request, what):
    """Other faults may have taken brokers away."""

    def done():
        with suppress(KafkaException, OSError):
            request()
            return True

    wait_until(done, what, HANG_SECONDS, interval=0.2)


def _count(strike, of_proxy):
    """A function that gives how far the sum over the workers' proxies has risen since this call."""

    def total():
        return sum(of_proxy(member.proxy) for member in strike.trial.fleet.members)

    before = total()
    return lambda: total() - before


def fetch_quota(strike):
    _throttle(strike, FETCH, "consumer_byte_rate")


def produce_quota(strike):
    _throttle(strike, PRODUCE, "producer_byte_rate")


def _throttle(strike, api, quota):
    trial, throttled = strike.trial, _count(strike, lambda proxy: proxy.throttled[api])
    _set_quota(trial, quota, QUOTA_BYTES_PER_SECOND)
    try:
        wait_or_miss(throttled, BITE_SECONDS)
        time.sleep(strike.rng.uniform(0, 2))
    finally:
        _set_quota(trial, quota, None)


def new_addresses(strike):
    """The proxies play it: each old address refuses connections, and the metadata gives the new ones."""
    with strike.moment(then="drop"):
        for member in strike.trial.fleet.members:
            member.proxy.move()


def outage(strike):
    kafka = strike.trial.kafka
    with strike.moment():
        kafka.kill(*kafka.nodes)
    time.sleep(OUTAGE_SECONDS)
    kafka.start(*kafka.nodes)


def add_partition(strike):
    client, topic = strike.trial.client, strike.trial.deployment.input_topic
    wanted = strike.trial.deployment.settings["partitions"] + 1

    def grow():
        if len(client.partitions(topic)) < wanted:
            client.grow_topic(topic, wanted)

    _insist(grow, f"{topic} to grow")

"""Exactly-once fan-in on Kafka: one outcome for each parent."""

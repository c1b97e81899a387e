"""The worker's Kafka client, on aiokafka's requests. It knows nothing of parents."""

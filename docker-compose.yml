# One Kafka node and two workers, for one machine. See docs/deploy.md.
name: threshold

services:
  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    ports:
      - "127.0.0.1:9092:19092"
    environment:
      KAFKA_NODE_ID: 0
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: WORKERS://:9092,HOST://:19092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: WORKERS://kafka:9092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: WORKERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: WORKERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 0@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:9092"]
      interval: 10s
      timeout: 20s
      start_period: 60s

  # The image brings the health check, and a volume at /data for each replica.
  worker:
    build: .
    image: threshold-processor:0.1.0
    pull_policy: build
    restart: unless-stopped
    deploy:
      replicas: 2
    depends_on:
      kafka:
        condition: service_healthy
    # Each replica gets a free port: docker compose port worker 6066
    ports:
      - "127.0.0.1::6066"
    environment:
      THRESHOLD_BROKERS: kafka:9092
      THRESHOLD_HTTP_TOKEN: ${THRESHOLD_HTTP_TOKEN:-}
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 1g
    stop_grace_period: 60s

volumes:
  kafka:

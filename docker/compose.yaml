# From the repository's root: docker compose -f docker/compose.yaml up --build
name: ekphra

x-environment: &environment
  EKPHRA_HOST: 0.0.0.0
  EKPHRA_PORT: 50051
  EKPHRA_HTTP_PORT: 8080
  EKPHRA_KAFKA: kafka:19092
  EKPHRA_INSECURE: "true" # ports are published on loopback alone
  EKPHRA_TOKEN: ${EKPHRA_TOKEN:-}

x-service: &service
  build: {context: .., dockerfile: docker/Dockerfile, target: cpu}
  environment: *environment
  depends_on: {kafka: {condition: service_healthy}}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://localhost:8080/readyz')"]
    interval: 10s
    start_period: 60s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 30s

services:
  kafka:
    image: apache/kafka:4.3.1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["records:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://0.0.0.0:19092,OUTSIDE://0.0.0.0:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/localhost/19092"]
      interval: 5s
      start_period: 60s
    restart: unless-stopped
  encoder: {<<: *service, command: [serve, --stages, encoder]}
  detector: {<<: *service, command: [serve, --stages, detector]}
  attributes: {<<: *service, command: [serve, --stages, attributes]}
  decoder: {<<: *service, command: [serve, --stages, decoder]}
  gateway:
    <<: *service
    command: [serve]
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:50051:50051"]
    environment:
      <<: *environment
      EKPHRA_REMOTE: encoder=encoder:50051 detector=detector:50051 attributes=attributes:50051 decoder=decoder:50051

volumes:
  records: {}

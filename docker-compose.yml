# The cluster deployment on one machine. See docs/deploying.md.

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  cap_drop: [ALL]
  logging:
    driver: local

x-settings: &settings
  DISHSTREAM_KAFKA: kafka:19092
  DISHSTREAM_REDIS: redis://redis:6379/0
  DISHSTREAM_DATABASE: postgresql://dishstream@postgres/dishstream
  DISHSTREAM_TOKEN: ${DISHSTREAM_TOKEN:?put a secret in .env, see docs/deploying.md}
  # An empty value means the default.
  DISHSTREAM_BACKBONE: ${DISHSTREAM_BACKBONE:-}
  DISHSTREAM_LOG_LEVEL: ${DISHSTREAM_LOG_LEVEL:-}
  DISHSTREAM_ONLY: ${DISHSTREAM_ONLY:-}
  DISHSTREAM_PARTITIONS: ${DISHSTREAM_PARTITIONS:-}
  DISHSTREAM_PHOTO_HOSTS: ${DISHSTREAM_PHOTO_HOSTS:-}
  DISHSTREAM_PRECISION: ${DISHSTREAM_PRECISION:-}
  DISHSTREAM_RETENTION_HOURS: ${DISHSTREAM_RETENTION_HOURS:-}

# The image sets the paths, the port and the health check.
x-worker: &worker
  <<: *service
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  environment: *settings
  volumes:
    - photos:/photos
    - cache:/cache
  networks:
    default: {}
    database: {}
  stop_grace_period: 60s
  depends_on:
    kafka:
      condition: service_healthy
    redis:
      condition: service_healthy

services:
  kafka:
    <<: *service
    image: apache/kafka:4.1.1
    user: appuser
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:19093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://localhost:19093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # An auto-created topic would have the wrong partition count and retention.
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    stop_grace_period: 60s
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 20s
      timeout: 20s
      start_period: 2m

  redis:
    <<: *service
    image: redis:7.4-alpine
    user: redis
    # The registry holds the models, so every write is synced and nothing is evicted.
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      start_period: 1m

  postgres:
    <<: *service
    image: postgres:18-alpine
    user: postgres
    environment:
      POSTGRES_USER: dishstream
      # Only the workers are on its network.
      POSTGRES_HOST_AUTH_METHOD: trust
    command: [postgres, -c, shared_buffers=256MB, -c, max_wal_size=4GB]
    shm_size: 256mb
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql"]
    stop_grace_period: 60s
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, dishstream]
      interval: 5s
      start_period: 1m

  text:
    <<: *worker
    command: [worker, text]

  vision:
    <<: *worker
    command: [worker, vision]

  vision-gpu:
    <<: *worker
    command: [worker, vision]
    profiles: [gpu]
    environment:
      <<: *settings
      DISHSTREAM_DEVICE: cuda
    networks:
      default:
        # Prometheus discovers all vision workers under this name.
        aliases: [vision]
      database: {}
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

  learner:
    <<: *worker
    command: [worker, learner]

  catalog:
    <<: *worker
    command: [worker, catalog]

  api:
    <<: *worker
    command: [worker, api]
    environment:
      <<: *settings
      DISHSTREAM_REVIEWER_TOKEN: ${DISHSTREAM_REVIEWER_TOKEN:?put a second secret in .env, see docs/deploying.md}
    ports: ["127.0.0.1:8080:8080"]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    user: nobody
    environment:
      DISHSTREAM_TOKEN: ${DISHSTREAM_TOKEN:?put a secret in .env, see docs/deploying.md}
    # Prometheus reads a token only from a file.
    entrypoint:
      - sh
      - -c
      - umask 077 && printenv DISHSTREAM_TOKEN > /tmp/dishstream-token && exec prometheus "$$@"
      - prometheus
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 15s
      start_period: 1m

  grafana:
    <<: *service
    image: grafana/grafana:12.1.1
    user: "472"
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?put a password in .env, see docs/deploying.md}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/dishstream.json
      # Each of these would make requests to the internet.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus:
        condition: service_healthy
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 15s
      start_period: 1m

networks:
  database:
    internal: true

volumes:
  cache:
  grafana:
  kafka:
  photos:
  postgres:
  prometheus:
  redis:

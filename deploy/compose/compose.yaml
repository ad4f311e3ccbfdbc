# The whole stack on one machine with a GPU. Run `sh new-secrets.sh` first.
x-tocsin: &tocsin
  image: tocsin-worker:0.1.0
  build: {context: ../.., dockerfile: deploy/images/worker.Dockerfile}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["./tocsin.toml:/etc/tocsin/tocsin.toml:ro", "images:/var/lib/tocsin/images"]
  secrets:
    - {source: database, target: /run/secrets/tocsin/database}
    - {source: audit_key, target: /run/secrets/tocsin/audit_key}

x-running: &running
  restart: unless-stopped
  stop_grace_period: 60s
  # Not on Triton: without it the rules still alert.
  depends_on:
    migrate: {condition: service_completed_successfully}
    kafka: {condition: service_started}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8410/healthz')"]
    interval: 15s

services:
  migrate:
    <<: *tocsin
    command: [db, upgrade]
    depends_on:
      postgres: {condition: service_healthy}

  gateway:
    <<: [*tocsin, *running]
    command: [run, --lane=listeners, --lane=board]
    # Set the listeners' and the board's TLS in tocsin.toml before binding any other address.
    ports:
      - "${BIND_ADDRESS:-127.0.0.1}:2575:2575"
      - "${BIND_ADDRESS:-127.0.0.1}:11112:11112"
      - "${BIND_ADDRESS:-127.0.0.1}:8410:8410"

  worker:
    <<: [*tocsin, *running]
    command: [run, --lane=intake, --lane=risk, --lane=imaging, --lane=notes, --lane=relay]
    deploy: {replicas: 2}

  # Simulated patients, only with `--profile simulated`.
  feed:
    <<: *tocsin
    command: [feed]
    profiles: [simulated]
    depends_on:
      worker: {condition: service_healthy}

  triton:
    image: tocsin-triton:0.1.0
    build: {context: ../.., dockerfile: deploy/images/triton.Dockerfile}
    restart: unless-stopped
    shm_size: 1gb
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    # A longer error would quote rows in the server's log.
    command: [postgres, -c, log_error_verbosity=terse, -c, shared_buffers=1GB]
    environment: {POSTGRES_USER: tocsin, POSTGRES_PASSWORD_FILE: /run/secrets/postgres_password}
    secrets: [postgres_password]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, tocsin], interval: 2s, retries: 60}

  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: "6"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      # With no replica, only the disk can keep what has been acknowledged through a power cut.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: "1"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    volumes: ["kafka:/var/lib/kafka/data"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/rules.yml:/etc/monitoring/rules.yml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana_password
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    secrets: [grafana_password]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-source.yml:/etc/grafana/provisioning/datasources/tocsin.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/tocsin.yml:ro
      - ../monitoring/dashboards:/etc/grafana/tocsin:ro

secrets:
  database: {file: ./secrets/database}
  audit_key: {file: ./secrets/audit_key}
  postgres_password: {file: ./secrets/postgres_password}
  grafana_password: {file: ./secrets/grafana_password}

volumes: {images: {}, kafka: {}, postgres: {}, prometheus: {}}

# docker/make-env && docker compose up --build --detach --scale worker=4
# `make test-cluster` runs these services without Docker. See docs/operations.md.
name: headway

x-service: &service
  restart: unless-stopped
  init: true
  logging: {driver: local}
  networks: [training]

x-headway: &headway
  <<: *service
  build: {context: ., dockerfile: docker/Dockerfile}
  user: "1000"
  shm_size: 512m
  stop_grace_period: 20s

x-check: &check {interval: 10s, timeout: 10s, retries: 6, start_period: 120s}

x-store-keys: &store-keys
  AWS_ACCESS_KEY_ID: headway
  AWS_SECRET_ACCESS_KEY: ${STORE_SECRET:?run docker/make-env}

x-cluster: &cluster
  <<: *store-keys
  AWS_EC2_METADATA_DISABLED: "true"
  HEADWAY_DATA_DIR: /data
  RAY_ADDRESS: head:6379
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?run docker/make-env}

x-worker: &worker
  <<: *headway
  command: [headway, node]
  environment:
    <<: *cluster
    HEADWAY_CPUS: ${WORKER_CPUS:-}
  volumes: ["${HEADWAY_DATA:-data}:/data"]  # a dataset cache: nodes need not share it
  depends_on:
    head: {condition: service_healthy}
  healthcheck:
    <<: *check
    test: [CMD, python, -c, "import psutil; assert any(p.info['name'] == 'raylet' for p in psutil.process_iter(['name']))"]

services:
  api:
    <<: *headway
    command: [headway, serve, --host, 0.0.0.0]
    environment:
      <<: *cluster
      HEADWAY_TOKEN: ${HEADWAY_TOKEN:?run docker/make-env}
      HEADWAY_DATABASE_URL: postgresql://headway@postgres/headway
      PGPASSWORD: ${POSTGRES_PASSWORD:?run docker/make-env}
      HEADWAY_STORAGE_URI: s3://headway/checkpoints?endpoint_override=store:8333&scheme=http&region=us-east-1&allow_bucket_creation=true
      MLFLOW_TRACKING_URI: http://mlflow:5000
      HEADWAY_PROXY_MLFLOW: "true"  # MLflow has no authentication, so its port is not published
      HEADWAY_SLICE_SECONDS: ${HEADWAY_SLICE_SECONDS:-}
      HEADWAY_HANG_SECONDS: ${HEADWAY_HANG_SECONDS:-}
      HEADWAY_PLUGIN_DIR: /plugins
    volumes:
      - ${HEADWAY_DATA:-data}:/data
      - ${HEADWAY_PLUGINS:-./examples}:/plugins:ro  # the server sends workers a snapshot of each plug-in
      - logs:/home/headway/.local/share/headway
    networks: [training, records]
    ports: ["127.0.0.1:${HEADWAY_PORT:-8000}:8000"]
    depends_on:
      postgres: {condition: service_healthy}
      store: {condition: service_healthy}
      head: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8000/healthz"]

  head:
    <<: *headway
    command: [headway, node, --head, --cpus, "0", --gpus, "0"]
    environment:
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?run docker/make-env}
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import socket; socket.create_connection(('head', 6379))"]

  worker:
    <<: *worker
    scale: ${WORKERS:-1}

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  mlflow:
    <<: *headway
    command: [mlflow, server, --host, 0.0.0.0, --workers, "1", --artifacts-destination, /var/lib/mlflow]
    environment:
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg://headway@postgres/mlflow
      PGPASSWORD: ${POSTGRES_PASSWORD:?run docker/make-env}
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_MODEL_CATALOG_URI: ""
    networks: [records]
    volumes: ["artifacts:/var/lib/mlflow"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:5000/health"]

  postgres:
    <<: *service
    image: postgres:15
    user: postgres
    networks: [records]
    command: [postgres, -c, "listen_addresses=*"]
    environment:
      POSTGRES_USER: headway
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run docker/make-env}
      PGDATA: /var/lib/postgresql/data
    volumes:
      - database:/var/lib/postgresql/data
      - ./docker/mlflow.sql:/docker-entrypoint-initdb.d/mlflow.sql:ro
    healthcheck:
      <<: *check
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, headway]

  store:
    <<: *service
    build: {context: docker, dockerfile: store.Dockerfile}
    user: "1000"
    # Only the S3 port requires a key. The other ports bind to loopback, except gRPC (18333), which uses s3.ip.bind.
    command:
      - weed
      - server
      - -dir=/var/lib/store
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    environment: *store-keys
    volumes: ["checkpoints:/var/lib/store"]
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

networks:
  training:
  records:

volumes:
  artifacts:
  checkpoints:
  data:
  database:
  logs:

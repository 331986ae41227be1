# The API and any number of workers on PostgreSQL, Redis and S3. docs/operations.md says how to start it.
name: tuckerbox

x-tuckerbox: &tuckerbox
  build: .
  init: true
  restart: unless-stopped
  environment:
    TUCKERBOX_API_KEYS: ${TUCKERBOX_API_KEYS:?set it to the output of `openssl rand -hex 24`}
    TUCKERBOX_READ_ONLY_API_KEYS: ${TUCKERBOX_READ_ONLY_API_KEYS:-}
    TUCKERBOX_WEBHOOK_HOSTS: ${TUCKERBOX_WEBHOOK_HOSTS:-}
    TUCKERBOX_WEBHOOK_SECRET: ${TUCKERBOX_WEBHOOK_SECRET:-}
    TUCKERBOX_DATABASE_URL: postgresql://tuckerbox:${STACK_PASSWORD:?set it to the output of `openssl rand -hex 24`}@postgres:5432/tuckerbox
    TUCKERBOX_BROKER_URL: redis://:${STACK_PASSWORD}@redis:6379/0
    TUCKERBOX_STORAGE_URL: s3://tuckerbox
    AWS_ENDPOINT_URL: http://s3-proxy:8333
    AWS_ACCESS_KEY_ID: tuckerbox
    AWS_SECRET_ACCESS_KEY: ${STACK_PASSWORD}
    TUCKERBOX_SOURCES: ${TUCKERBOX_SOURCES:-}
    TUCKERBOX_CLUSTER_URL: ${TUCKERBOX_CLUSTER_URL:-}
    TUCKERBOX_CLUSTER_CELLS: ${TUCKERBOX_CLUSTER_CELLS:-}
    DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
    DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /tls/cluster.pem
    DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /tls/cluster.pem
    DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /tls/cluster.pem
    DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /tls/cluster.pem
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }
    s3: { condition: service_healthy }
    s3-proxy: { condition: service_started }

services:
  api:
    <<: *tuckerbox
    command: [api, --host, 0.0.0.0, --port, "8000"]
    ports: ["${API_PORT:-8000}:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 10s
      start_period: 60s

  worker:
    <<: *tuckerbox
    command: [worker]
    volumes: [tls:/tls]
    healthcheck:
      test: [CMD-SHELL, 'find "$$TUCKERBOX_DATA_DIR/worker-alive" -mmin -1 | grep -q .']
      interval: 10s
      start_period: 60s

  # The profile `cluster`: docs/cluster.md. Dask runs what it is sent, so it serves only the holders of this key.
  cluster-key:
    build: .
    profiles: [cluster]
    network_mode: none
    volumes: [tls:/tls]
    entrypoint: [sh, -c]
    command:
      - >-
        test -s /tls/cluster.pem ||
        openssl req -x509 -newkey rsa:3072 -noenc -days 3650 -subj /CN=tuckerbox -keyout /tls/cluster.pem -out /tls/cluster.pem

  scheduler:
    <<: *tuckerbox
    profiles: [cluster]
    entrypoint: [dask, scheduler, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    command: [--protocol, tls, --port, "8786"]
    volumes: [tls:/tls]
    depends_on:
      cluster-key: { condition: service_completed_successfully }

  dask-worker:
    <<: *tuckerbox
    profiles: [cluster]
    entrypoint: [dask, worker, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    command: ["tls://scheduler:8786"]
    volumes: [tls:/tls]
    depends_on:
      cluster-key: { condition: service_completed_successfully }

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: tuckerbox
      POSTGRES_PASSWORD: ${STACK_PASSWORD}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, tuckerbox]
      interval: 3s
      start_period: 60s

  # It holds only wake-ups, so it needs no volume.
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${STACK_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${STACK_PASSWORD}
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 3s

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Wherever SeaweedFS serves S3, it also opens a gRPC port that takes new identities without a key.
    # So it has no network, and s3-proxy reaches its S3 socket.
    network_mode: none
    command: [server, -dir=/data, -ip=127.0.0.1, -ip.bind=127.0.0.1, -s3, -s3.localSocket=/tmp/s3.sock, -s3.port.iceberg=0, -volume.max=0, -master.volumeSizeLimitMB=1024]
    environment:
      AWS_ACCESS_KEY_ID: tuckerbox
      AWS_SECRET_ACCESS_KEY: ${STACK_PASSWORD}
    volumes: [files:/data, sockets:/tmp]
    healthcheck:
      # Healthy once the bucket exists; the first check creates it.
      test:
        - CMD-SHELL
        - >-
          wget -qO /dev/null http://127.0.0.1:8333/healthz &&
          { wget -qO /dev/null http://127.0.0.1:8888/buckets/tuckerbox/ ||
          { echo 's3.bucket.create -name tuckerbox' | weed shell -master=127.0.0.1:9333; false; }; }
      interval: 3s
      start_period: 60s

  s3-proxy:
    image: nginx:1.28
    restart: unless-stopped
    configs: [{ source: s3-proxy, target: /etc/nginx/nginx.conf }]
    volumes: [sockets:/tmp]

configs:
  s3-proxy:
    content: |
      user root;  # SeaweedFS's socket is closed to other users
      events {}
      http {
        access_log off;
        server {
          listen 8333;
          location / {
            proxy_pass http://unix:/tmp/s3.sock;
            proxy_set_header Host $$http_host;  # it is signed
            proxy_http_version 1.1;
            proxy_buffering off;
            proxy_request_buffering off;
            client_max_body_size 0;
          }
        }
      }

volumes:
  database:
  files:
  sockets:
  tls:

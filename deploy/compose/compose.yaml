# A source, a target, Freshgate, Prometheus and Grafana, reachable from this machine only.
#
#   cp .env.example .env    # and fill in the passwords
#   docker compose up --build
name: freshgate

x-postgres: &postgres
  image: postgres:18
  restart: unless-stopped
  environment:
    POSTGRES_DB: app
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?copy .env.example to .env and fill it in}
    SYNC_PASSWORD: ${SYNC_PASSWORD:?copy .env.example to .env and fill it in}
    APP_PASSWORD: ${APP_PASSWORD:?copy .env.example to .env and fill it in}
  healthcheck:
    # Over TCP, which the server that runs the first-start scripts does not listen on.
    test: [CMD, pg_isready, --quiet, --host=127.0.0.1, --username=postgres]
    interval: 2s
    retries: 30

services:
  source:
    <<: *postgres
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=20GB]
    ports: ["127.0.0.1:5433:5432"]
    volumes:
      - source:/var/lib/postgresql
      - ./source.sql:/docker-entrypoint-initdb.d/source.sql:ro

  target:
    <<: *postgres
    ports: ["127.0.0.1:5434:5432"]
    volumes:
      - target:/var/lib/postgresql
      - ./target.sql:/docker-entrypoint-initdb.d/target.sql:ro

  freshgate:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    restart: unless-stopped
    depends_on:
      source: {condition: service_healthy}
      target: {condition: service_healthy}
    environment:
      FRESHGATE_CONFIG: /etc/freshgate/freshgate.toml
      PGPASSWORD: ${SYNC_PASSWORD:?copy .env.example to .env and fill it in}
    ports: ["127.0.0.1:6543:6543", "127.0.0.1:9543:9543"]
    volumes:
      - spool:/var/lib/freshgate
      - ./freshgate.toml:/etc/freshgate/freshgate.toml:ro
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Above proxy.drain_seconds.
    stop_grace_period: 20s

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - prometheus:/prometheus
      - ../prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - ./nodes.yml:/etc/prometheus/nodes.yml:ro

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?copy .env.example to .env and fill it in}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/freshgate.json
      PROMETHEUS_URL: http://prometheus:9090
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  source:
  target:
  spool:
  prometheus:
  grafana:

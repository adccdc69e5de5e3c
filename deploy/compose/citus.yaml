# Makes the target of compose.yaml a Citus cluster: a coordinator and two workers.
#
#   docker compose -f compose.yaml -f citus.yaml up --build
name: freshgate-citus

x-node: &node
  image: citusdata/citus:14.0.0
  restart: unless-stopped
  # Shards are moved by logical replication. Citus sends no usage reports.
  command: [postgres, -c, wal_level=logical, -c, citus.enable_statistics_collection=off]
  environment:
    POSTGRES_DB: app
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?copy .env.example to .env and fill it in}
    # With this, the superuser logs in to the other nodes.
    PGPASSWORD: ${POSTGRES_PASSWORD:?copy .env.example to .env and fill it in}
  healthcheck:
    test: [CMD, pg_isready, --quiet, --host=127.0.0.1, --username=postgres]
    interval: 2s
    retries: 30

services:
  target:
    <<: *node
    depends_on:
      worker1: {condition: service_healthy}
      worker2: {condition: service_healthy}
    volumes:
      # The scripts run in the order of their names.
      - ./citus.sql:/docker-entrypoint-initdb.d/then-citus.sql:ro

  worker1:
    <<: *node
    volumes: ["worker1:/var/lib/postgresql"]

  worker2:
    <<: *node
    volumes: ["worker2:/var/lib/postgresql"]

  freshgate:
    # Tables are added on the console, where each can be given its distribution.
    volumes: ["./citus.toml:/etc/freshgate/freshgate.toml:ro"]

volumes:
  worker1:
  worker2:

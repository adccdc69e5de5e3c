# From the repository's root: docker build -f deploy/Dockerfile -t freshgate:0.1.0 .

# This image has OpenSSL's headers and pkg-config.
FROM rust:1.95-bookworm AS build
WORKDIR /build
COPY . .
RUN cargo build --locked --release --bin freshgate

FROM debian:bookworm-slim
# OpenSSL and the certificates are for TLS toward the servers, and curl for the health check. Debian
# keeps only the newest version of a package, so a pinned one would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 freshgate \
    && useradd --no-log-init --uid 10001 --gid 10001 --home-dir /var/lib/freshgate freshgate \
    && install -d -o 10001 -g 10001 -m 700 /var/lib/freshgate
COPY --from=build /build/target/release/freshgate /usr/local/bin/freshgate

# Variables beat a config file, so change these three with variables or flags.
ENV FRESHGATE_LISTEN=0.0.0.0:6543 \
    FRESHGATE_HTTP=0.0.0.0:9543 \
    FRESHGATE_STATE_DIR=/var/lib/freshgate
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
EXPOSE 6543 9543
HEALTHCHECK --interval=10s --timeout=3s --start-period=60s \
    CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:9543/readyz"]
ENTRYPOINT ["freshgate"]
CMD ["serve"]

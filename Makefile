# FRESHGATE_PG_BIN=<directory> selects a PostgreSQL installation.
# Missing system packages are announced and installed; FRESHGATE_NO_INSTALL=1 only names them.

.PHONY: help demo test test-citus chaos bench lint openssl postgres peers

help:
	@echo 'make demo   run Freshgate over a throw-away source and target'
	@echo 'make test   run every test; make test ONLY=console runs those that match'
	@echo 'make test-citus  run the tests of a Citus target; FRESHGATE_PG_BIN names an installation that has Citus'
	@echo 'make chaos  put two nodes through faults; takes FAULTS= or MINUTES=, and SEED='
	@echo 'make bench  measure against PgBouncer, Pgpool-II and native replication; takes ONLY= and ROUNDS='
	@echo 'make lint   check formats and run the linters'

demo: openssl postgres
	cargo run --locked --release -- demo

test: openssl postgres peers
	@scripts/install-old-postgres.sh
	@scripts/install-postgis.sh
	@scripts/install-prometheus.sh
	@tests/drivers/install.sh
	-@scripts/build-released.sh >/dev/null
	cargo test --locked --no-fail-fast -- $(ONLY)

test-citus: openssl
	@tests/drivers/install.sh
	cargo test --locked --test citus -- $(ONLY)

chaos: openssl postgres
	FRESHGATE_CHAOS_FAULTS=$(or $(FAULTS),$(if $(MINUTES),,100)) FRESHGATE_CHAOS_MINUTES=$(MINUTES) \
		FRESHGATE_TEST_SEED=$(or $(SEED),1) cargo test --locked --test integration -- failover::chaos --nocapture

# Only the harness is built with the tests' features. FRESHGATE_BINARY=<file> measures another build.
bench: openssl postgres peers
	$(if $(FRESHGATE_BINARY),,cargo build --locked --release)
	FRESHGATE_BINARY=$(or $(FRESHGATE_BINARY),$(or $(CARGO_TARGET_DIR),target)/release/freshgate) \
		cargo bench --locked --profile dev --bench compare -- $(ONLY)

lint: openssl
	scripts/lint.sh
	scripts/lint-deploy.sh

openssl:
	@scripts/install-openssl.sh

postgres:
	@scripts/install-postgres.sh

peers:
	@scripts/install-pgbouncer.sh
	@scripts/install-pgpool.sh

# FRESHGATE_PG_BIN=<directory> selects a PostgreSQL installation.
# Missing system packages are announced and installed; FRESHGATE_NO_INSTALL=1 only names them.

.PHONY: help demo test lint postgres

help:
	@echo 'make demo   run Freshgate over a throw-away source and target'
	@echo 'make test   run every test; make test ONLY=console runs those that match'
	@echo 'make lint   check formats and run the linters'

demo: postgres
	cargo run --locked --release -- demo

test: postgres
	@tests/drivers/install.sh
	cargo test --locked --no-fail-fast -- $(ONLY)

lint:
	scripts/lint.sh

postgres:
	@scripts/install-postgres.sh

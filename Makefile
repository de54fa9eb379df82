PYTHON ?= python3
BIN := .venv/bin
PYTEST := tests/offline.sh $(BIN)/pytest -n 3 --dist loadfile

.PHONY: run demo test test-all lint bench lock

run: .venv/ready
	@$(BIN)/twistd -n --pidfile= xwbridge $(ARGS)

demo: .venv/ready
	tests/programs/hermes.sh
	tests/offline.sh $(BIN)/python -m tests.demo

test: .venv/ready
	tests/programs/hermes.sh
	$(PYTEST) -m "not programs" $(ARGS)

test-all: .venv/ready
	set -e; for install in tests/programs/*.sh; do $$install; done
	$(PYTEST) $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/ready
	$(BIN)/python -m bench $(ARGS)

lock:
	rm -rf .cache/lock
	$(PYTHON) -m venv .cache/lock
	.cache/lock/bin/pip install --quiet --editable ".[dev]"
	.cache/lock/bin/pip freeze --exclude-editable > requirements.lock

.venv/ready: setup.cfg requirements.lock
	@echo "Setting up .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.lock --editable ".[dev]"
	@touch $@

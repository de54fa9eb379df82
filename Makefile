BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.lock --editable
PYTEST := tests/offline.sh $(BIN)/pytest -n 3 --dist loadfile
# Hermes does not run on the newest Python, so the programs under test may need another than .venv has.
PROGRAMS_PYTHON := PYTHON=$$(tests/find-python.sh 13) || exit; export PYTHON

.PHONY: run demo test test-all lint bench soak lock hermes

run: .venv/runnable
	@exec $(BIN)/twistd -n --pidfile= xwbridge $(ARGS)

demo: hermes .venv/ready
	@tests/offline.sh $(BIN)/python -m tests.demo

test: hermes .venv/ready
	$(PYTEST) -m "not programs and not slow" $(ARGS)

test-all: .venv/ready
	@$(PROGRAMS_PYTHON); for install in tests/programs/*.sh; do $$install || exit; done
	$(PYTEST) $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: hermes .venv/ready
	@$(PROGRAMS_PYTHON); for install in tests/programs/node-agents.sh tests/programs/postgres.sh \
		tests/programs/redis.sh bench/peers.sh; do $$install || exit; done
	$(BIN)/python -m bench $(ARGS)

soak: .venv/ready
	tests/offline.sh $(BIN)/python -m tests.soak $(ARGS)

# `pip list` gives names and versions only, where `pip freeze` may also say where a package came from.
lock:
	python=$$(tests/find-python.sh) && "$$python" -m venv --clear .cache/lock
	.cache/lock/bin/pip install --quiet --disable-pip-version-check --editable ".[dev]"
	.cache/lock/bin/pip list --disable-pip-version-check --format freeze \
		--exclude xwbridge --exclude pip --exclude setuptools > .cache/lock/pins
	mv .cache/lock/pins requirements.lock

hermes:
	@$(PROGRAMS_PYTHON); tests/programs/hermes.sh

$(BIN)/pip:
	@python=$$(tests/find-python.sh) && "$$python" -m venv .venv

.venv/runnable: setup.cfg requirements.lock | $(BIN)/pip
	@echo "Installing xwbridge into .venv"
	@$(INSTALL) .
	@touch $@

.venv/ready: setup.cfg requirements.lock | $(BIN)/pip
	@echo "Installing xwbridge and its test tools into .venv"
	@$(INSTALL) ".[dev]"
	@touch $@ .venv/runnable

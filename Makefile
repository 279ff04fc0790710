PYTHON ?= python3
BIN := .venv/bin
# Compiling every module of every library ahead would lengthen the wait, so each is compiled and
# kept on its first import.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile
LOCK := uv pip compile pyproject.toml --universal --python-version 3.11 --generate-hashes --no-header --quiet

.PHONY: demo run test quick-test live-test lint lock

demo: .venv/installed
	$(BIN)/queuedeck serve --demo $(ARGS)

run: .venv/installed
	$(BIN)/queuedeck serve $(ARGS)

# Twice as many processes as CI has cores, as the tests of real servers often wait.
test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

# The tiers that need no services. They seldom wait, so one process for each core.
quick-test: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --dist loadfile --no-loadscope-reorder \
		--ignore tests/services -m 'not services' $(ARGS)

# Set here, so that only the command line names the cluster, and never the environment.
CLUSTER = $(error Name a throw-away cluster: make live-test CLUSTER=KUBECONFIG)
unexport CLUSTER
live-test: .venv/installed-dev
	$(BIN)/pytest tests/live --live-kubeconfig=$(CLUSTER) $(ARGS)

lint: export QUEUEDECK_HOME := $(CURDIR)/.cache/home
lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/queuedeck makemigrations --check --dry-run

lock:
	$(LOCK) --group dev --output-file requirements-dev.txt
	$(LOCK) --constraints requirements-dev.txt --no-annotate --output-file requirements.txt

.venv/installed: pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(INSTALL) --requirement requirements.txt
	$(INSTALL) --no-deps --editable .
	@touch $@

.venv/installed-dev: .venv/installed requirements-dev.txt
	$(INSTALL) --requirement requirements-dev.txt
	@touch $@

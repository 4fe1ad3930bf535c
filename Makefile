# Every target installs what it needs: Python packages into .venv, and Redis, OpenTofu and
# providers from conda-forge into ~/.cache/shadowplan.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest

.PHONY: demo test lint test-browser test-slow differential modules bench soak fuzz compiled

demo: .venv/.installed compiled
	@$(BIN)/shadowplan demo

# More processes than two cores, since many tests wait for a lease or a timeout.
test: .venv/.installed-test compiled
	$(PYTEST) -n 6 --dist worksteal

lint: .venv/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs Chromium on PATH.
test-browser: .venv/.installed-test .venv/.installed-browser compiled
	$(PYTEST) -m browser

test-slow: .venv/.installed-test compiled
	$(PYTEST) -m slow --timeout 3600

differential: .venv/.installed-test compiled
	$(BIN)/python -m tests.language.differential.compare 20000 1
	$(BIN)/python -m tests.oracle.differential 500
	$(BIN)/python -m tests.oracle.differential 500 --modules
	$(BIN)/python -m tests.oracle.upgrades 300
	$(BIN)/python -m tests.oracle.pull_requests 0 500
	$(BIN)/python -m tests.oracle.downstream 0 200

# MODULES is a folder of the public modules that tests/cases/roots/README.md lists.
modules: .venv/.installed-test compiled
	$(BIN)/python -m tests.modules.public $(MODULES)
	$(BIN)/python -m tests.modules.upgrades $(MODULES)
	$(BIN)/python -m tests.modules.unchanged $(MODULES)
	$(BIN)/python -m tests.modules.confined $(MODULES)

# With MODULES, it also times those.
bench: .venv/.installed-test compiled
	MODULES=$(MODULES) $(BIN)/python -m tests.bench $(ROWS)

soak: .venv/.installed-test compiled
	$(BIN)/python -m tests.faults.soak
	$(BIN)/python -m tests.faults.soak --replicated --faults 2000 --creates 20000

fuzz: .venv/.installed-test
	$(BIN)/python -m tests.fuzz.language 600
	$(BIN)/python -m tests.fuzz.state_reader 600
	$(BIN)/python -m tests.fuzz.record_decoder 600

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "shadowplan needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

# As installing a wheel does. Under PYTHONDONTWRITEBYTECODE, every command would compile it all again.
compiled: | $(BIN)/python
	@$(BIN)/python -m compileall -q shared workers

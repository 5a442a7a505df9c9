# Every target sets up what it needs in .venv. `make demo PYTHON=python3.12` chooses the interpreter.

VENV := .venv
BIN := $(VENV)/bin
PY := $(BIN)/python
# AgentDojo has a venv of its own, so that what it needs never mixes with the gateway's.
DOJO := bench/containment/.venv
PEERS := tests/system/interop/node_modules/.package-lock.json
AXE := tests/system/browser/node_modules/.package-lock.json
INSTALL := $(PY) -m pip install --quiet --disable-pip-version-check
# The headers that uv writes would record the command line and where packages came from.
COMPILE := $(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-header

# One at a time, since some would starve others of CPU.
SUITES := bench crash soak manual packaging interop browser deploy
WORKERS_crash := -n 4
WORKERS_soak := -n 2 --dist loadgroup
WORKERS_browser := -n 2
WORKERS_deploy := -n 0
define NEWLINE


endef

# The tests start hundreds of processes, each of which would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
PYTHON ?= $(shell for each in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$each $(NEW_ENOUGH) && echo $$each && exit; done; echo python3)

.PHONY: help demo test test-system lint docs soak bench bench-containment pin

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-16s%s\n", $$1, $$2}' Makefile

demo: $(VENV)/.runtime ## Watch the gateway run tools, then try an agent in a web page; offline
	@$(BIN)/wispgate demo

test: $(VENV)/.dev ## Run every package's tests; ARGS goes to pytest, as in ARGS=tests/runs
	$(PY) -m pytest -n 4 --dist loadfile -m "not system" $(ARGS)

test-system: $(VENV)/.dev $(PEERS) $(AXE) ## Run the suites in tests/system, or those in SUITES; CONTRIBUTING.md lists what they need
	$(foreach suite,$(SUITES),$(PY) -m pytest $(or $(WORKERS_$(suite)),-n 3) -m system tests/system/$(suite) $(ARGS)$(NEWLINE))

docs: $(VENV)/.runtime ## Rewrite the tables of settings in docs/ from the schema
	$(PY) docs/generate.py

lint: $(VENV)/.dev ## Check style, types and the layering of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: $(VENV)/.dev ## Run mixed traffic under faults, then check the books; ARGS=--help lists the options
	$(PY) -m tests.system.soak $(ARGS)

bench: $(VENV)/.dev ## Measure the gateway beside other proxies, and against its targets; ARGS goes to the benchmark
	$(PY) -m bench $(ARGS)

bench-containment: $(VENV)/.runtime $(DOJO)/.installed ## Measure policies against AgentDojo's prompt injections
	$(DOJO)/bin/python -m bench.containment --wispgate $(BIN)/wispgate $(ARGS)

pin: $(VENV)/.dev ## Pin what pyproject.toml asks for; ARGS=--upgrade takes the newest
	$(COMPILE) --output-file requirements.txt $(ARGS)
	$(COMPILE) --extra dev --constraint requirements.txt --output-file requirements-dev.txt $(ARGS)

$(BIN)/pip:
	@$(PYTHON) $(NEW_ENOUGH) || { \
		echo "Wispgate needs Python 3.11 or newer, which $(PYTHON) is not."; \
		echo "Install one, then name it: make $(MAKECMDGOALS) PYTHON=/path/to/python3"; exit 1; } >&2
	@$(PYTHON) -c 'import ensurepip, venv' 2>/dev/null || { \
		echo "$(PYTHON) lacks its venv module. On Debian or Ubuntu: sudo apt install python3-venv"; exit 1; } >&2
	@$(PYTHON) -m venv $(VENV)

%/node_modules/.package-lock.json: %/package-lock.json
	cd $* && npm ci --engine-strict --ignore-scripts --no-audit --no-fund

$(DOJO)/.installed: bench/containment/requirements.txt | $(BIN)/pip
	@echo "Installing AgentDojo in $(DOJO) ..."
	@$(PY) -m venv $(DOJO)
	@$(DOJO)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

$(VENV)/.runtime: requirements.txt pyproject.toml | $(BIN)/pip
	@echo "Installing Wispgate in $(VENV) ..."
	@$(INSTALL) --requirement requirements.txt
	@$(INSTALL) --no-deps --editable .
	@touch $@

$(VENV)/.dev: requirements-dev.txt $(VENV)/.runtime
	@echo "Installing the development tools in $(VENV) ..."
	@$(INSTALL) --requirement requirements-dev.txt
	@touch $@

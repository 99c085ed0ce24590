PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install

.PHONY: install tools run test test-cluster lint bench
.DELETE_ON_ERROR:

install: .venv/installed

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml
	$(INSTALL) --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q service workers search_spaces
	touch $@

tools: .tools/bin/weed

.tools/bin/weed:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools --channel conda-forge seaweedfs docker-compose

run: install
	$(BIN)/headway run quickstart

# SLOW=1 adds the tests marked slow: faults, load, the manual's examples, PostgreSQL repeats and most PyTorch idioms.
test: install
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder $(if $(SLOW),,-m "not slow") $(ARGS)

# Runs in a network namespace with no external route. KILLS=50 lengthens the fault-injection test.
test-cluster: install tools
	HEADWAY_TEST_KILLS=$(KILLS) unshare --map-root-user --net --mount --pid --fork --kill-child --mount-proc \
		$(BIN)/pytest tests/cluster $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: install
	$(BIN)/python benchmarks/compare.py

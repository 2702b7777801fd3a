PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: demo install test lint bench constraints

demo: .venv/.product
	$(BIN)/keelwatch demo

install: .venv/.product

test: .venv/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 $(PYTEST_FLAGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m benchmarks $(ONLY)

# Pins the newest versions that pyproject.toml allows.
constraints:
	rm -rf build/pins
	$(PYTHON) -m venv build/pins
	build/pins/bin/pip install --quiet --editable '.[dev,frameworks]'
	build/pins/bin/pip freeze --exclude-editable > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Keelwatch needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Keelwatch into .venv ..."
	$(INSTALL) .
	$(BIN)/python -m compileall -q src
	touch $@

.venv/.dev: .venv/.product
	$(INSTALL) '.[dev]'
	touch $@

# The agent frameworks that the adapters are tested against. Without them those tests skip.
.venv/.frameworks: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev,frameworks]'
	$(BIN)/python -m compileall -q src
	touch .venv/.product .venv/.dev $@

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs

demo: $(VENV)/installed
	$(BIN)/desc demo

# Compiled first, or every process that a test starts would do that where Python is told to write no bytecode.
test: lint
	$(BIN)/python -m compileall -q core plugins
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

docs: $(VENV)/installed
	$(BIN)/desc plugins reference > docs/components.md
	$(BIN)/python -m desc3d.cli.api_reference > docs/api.md

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet torch==2.16.0 --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install --quiet torch==2.16.0 --editable '.[dev]'
	touch $@

# Each target sets up what it needs in .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: book live test test-full lint lab models record clean

book: .venv/.book
	$(BIN)/bcare book $(ARGS)

live: models
	$(BIN)/bcare book --profile live --out _build/live

test: .venv/.dev
	$(BIN)/pytest -m "not full" $(ARGS)

test-full: .venv/.dev
	$(BIN)/pytest $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lab: .venv/.lab
	$(BIN)/jupyter lab notebooks

models: .venv/.models

record: models
	$(BIN)/bcare record $(ARGS)

clean:
	rm -rf _build

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "bcare needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.book: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/.models .venv/.lab: .venv/.%: .venv/.book
	$(INSTALL) ".[$*]"
	@touch $@

.venv/.dev: .venv/.book
	$(INSTALL) ".[models,lab,dev]"
	@touch $@

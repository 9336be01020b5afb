PYTHON ?= python3
VENV ?= .venv
# Extras for `make test`. Tests of one that is missing are skipped.
EXTRAS ?= test
BIN := $(VENV)/bin

.PHONY: run test lint

run: $(VENV)/.base
	$(BIN)/dtransx run pipelines/archipelago.yaml --overwrite
	$(BIN)/dtransx predict runs/archipelago --relation exports --tail honey -k 5

test: $(VENV)/.with-$(EXTRAS)
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable '.[$*]'
	touch $@

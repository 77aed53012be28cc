PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin

.PHONY: demo test test-devices lint reference

demo: .venv/.base
	$(BIN)/solune demo --overwrite

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal

test-devices: .venv/.dev
	SOLUNE_FAKE_GPU=1 OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal tests/test_devices.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

reference: .venv/.dev
	$(BIN)/python docs/generate_reference.py

$(BIN)/python:
	@$(PYTHON) --version || { \
	  echo "$(PYTHON) is missing. solune needs Python $(PYTHON_VERSION) (see .python-version): install it, or pass PYTHON=PATH to make." >&2; \
	  exit 1; }
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@

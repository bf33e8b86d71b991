PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test pytest lint bench gpu

demo: $(VENV)/.vision
	$(BIN)/stoker demo

test: lint pytest

pytest: $(VENV)/.dev
	$(BIN)/pytest -q -rs -n auto --maxprocesses 4 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev $(VENV)/.peers
	$(BIN)/python -m benchmarks $(ONLY)

gpu: $(VENV)/.dev
	$(BIN)/pytest -q -m cuda tests/loader/test_cuda.py
	$(BIN)/python -m benchmarks cuda

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp file for each installed extra.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[$*]"
	touch $@

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# A folder of public graphs for the order search; see docs/order-search.md.
GRAPHS ?=

.PHONY: demo test lint bench

demo: $(VENV)/.run
	$(BIN)/schedopt compare exposure_fusion

test: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --dist loadfile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(GRAPHS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint test-live chaos bench bench-wide schemas

demo: $(INSTALLED)-dev
	@$(BIN)/python -m examples.demo

test: $(INSTALLED)-test
	$(BIN)/pytest -n 4 --dist loadfile

lint: $(INSTALLED)-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# A small real model, served from an environment of its own.
test-live: $(INSTALLED)-test .venv-live/installed
	LIVE_SERVER=.venv-live/bin/transformers $(BIN)/pytest -m live

chaos: $(INSTALLED)-test
	$(BIN)/python -m tests.chaos

bench: $(INSTALLED)-bench
	$(BIN)/python -m bench

bench-wide: $(INSTALLED)-test $(INSTALLED)-bench
	$(BIN)/python -m bench.wide

schemas: $(INSTALLED)-dev
	$(BIN)/python -m runlane_schemas schemas

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(INSTALLED)-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$*]'
	@touch $@

.venv-live/installed:
	$(PYTHON) -m venv .venv-live
	.venv-live/bin/pip install --quiet torch==2.13.0 'transformers[serving]' requests pillow
	@touch $@

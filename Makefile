PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: install demo bench test quick lint

install: .venv/.installed

demo: .venv/.installed
	$(BIN)/sopo demo $(ARGS)

bench: .venv/.installed-dev
	@$(BIN)/python eval/bench.py $(ARGS)

test: lint
	$(BIN)/pytest $(ARGS)

quick: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/pytest -m "not slow" $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.installed: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable . --group dev
	touch $@ .venv/.installed

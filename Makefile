PYTHON ?= python3
BIN := .venv/bin
INSTALL = $(BIN)/uv pip install --quiet $(PRECOMPILE) --python $(BIN)/python
PRECOMPILE := --compile-bytecode

# Tests import a small part of what they install, so compiling on first use saves minutes.
test quick lint: PRECOMPILE :=
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo bench test test-core test-stacks quick lint

install: .venv/.installed

demo: .venv/.installed
	$(BIN)/sopo demo $(ARGS)

bench: .venv/.installed-dev
	@$(BIN)/python eval/bench.py $(ARGS)

test: lint
	$(if $(ARGS),$(BIN)/pytest $(ARGS),OMP_NUM_THREADS=1 $(MAKE) --jobs=2 --keep-going --output-sync test-core test-stacks)

# Two halves of about equal length.
test-core:
	$(BIN)/pytest -m "slow and not (vllm or openrlhf or extra)"

test-stacks:
	$(BIN)/pytest -m "(vllm or openrlhf or not slow) and not extra"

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
	$(INSTALL) --editable '.[btprop,serve]'
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable . --group dev
	touch $@ .venv/.installed

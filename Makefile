PYTHON ?= python3
BIN := .venv/bin
INSTALL = $(BIN)/uv pip install --quiet $(PRECOMPILE) --python $(BIN)/python
PRECOMPILE := --compile-bytecode

# Tests import a small part of what they install, so compiling on first use saves minutes.
test quick lint: PRECOMPILE :=
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo bench reference wheels test test-core test-stacks quick lint

install: .venv/.installed

demo: .venv/.installed
	$(BIN)/sopo demo $(ARGS)

bench: .venv/.installed-dev
	@$(BIN)/python eval/bench.py $(ARGS)

reference: .venv/.installed
	$(BIN)/python docs/write_reference.py

# What a machine with only the packages of offline/image.txt lacks for `sopo selftest`; see docs/scaling.md.
WHEELS_PYTHON ?= 3.12

wheels: | $(BIN)/uv
	rm -rf wheels
	$(BIN)/python offline/wheels.py wheels --python-version $(WHEELS_PYTHON)

test: lint
	$(if $(ARGS),$(BIN)/pytest --durations=30 $(ARGS),OMP_NUM_THREADS=1 $(MAKE) --jobs=2 --keep-going --output-sync test-core test-stacks)

# Two halves of about equal length.
test-core:
	$(BIN)/pytest --durations=30 -m "slow and not (vllm or openrlhf or extra)"

test-stacks:
	$(BIN)/pytest --durations=30 -m "(vllm or openrlhf or not slow) and not extra"

quick: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/pytest -m "not slow and not extra" $(ARGS)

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

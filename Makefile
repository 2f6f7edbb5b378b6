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

# What a GPU image with Python 3.12, torch, transformers and peft lacks for `sopo selftest`; see docs/scaling.md.
WHEELS := hjson annotated-types typing-inspection typing-extensions anyio idna 'rapidfuzz<5' jmespath tomli-w \
	json-stream json-stream-rs-tokenizer py3langid \
	'openai<4' httpx2 httpcore2 truststore jiter sniffio trl==1.20.0 datasets==5.2.0 dill multiprocess
FETCH = $(BIN)/python -m pip download --quiet --dest wheels --only-binary=:all: --python-version $(WHEELS_PYTHON)
WHEELS_PYTHON ?= 3.12

wheels: | $(BIN)/uv
	rm -rf wheels
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir wheels 'deepspeed>=0.19.6,<0.20'
	$(FETCH) 'pydantic>=2.12,<3'
	$(FETCH) --no-deps $(WHEELS)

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

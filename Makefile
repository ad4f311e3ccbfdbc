PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
UV_COMPILE_BYTECODE ?= true

.PHONY: install demo test lint services services-stop bench chaos soak fuzz literature schemas

install: .venv/installed

# uv is much faster, but only pip follows a site's pip.conf to its mirror.
.venv/installed: pyproject.toml hatch_build.py .python-version
	@$(PYTHON) -V || { echo "Install $(PYTHON), or say where it is: make PYTHON=PATH"; exit 1; }
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet uv
	UV_COMPILE_BYTECODE=$(UV_COMPILE_BYTECODE) $(BIN)/uv pip install --python $(BIN)/python --editable '.[dev]' || $(BIN)/python -m pip install --editable '.[dev]'
	@touch $@

demo: install
	$(BIN)/tocsin demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

services: install
	$(BIN)/python -m deploy.local start $(if $(FEED),--feed)

services-stop: install
	$(BIN)/python -m deploy.local stop

bench: install
	$(BIN)/python -m tests.benchmarks $(PARTS)

chaos: install
	$(BIN)/pytest -m checker tests/integration/test_chaos.py
	$(BIN)/python -m tests.chaos run $(OPTIONS)

soak: install
	$(BIN)/python -m tests.chaos soak $(OPTIONS)

SECONDS ?= 120
fuzz: install
	$(BIN)/uv pip install --quiet --python $(BIN)/python atheris
	for target in tokenizer framing; do $(BIN)/python -m tests.fuzz $$target -max_total_time=$(SECONDS) || exit; done
	FUZZ_EXAMPLES=500 $(BIN)/pytest tests/workers/web/test_fuzzed.py

TEXT ?= ../shared/data/text
literature: install
	TOCSIN_LITERATURE=.cache/literature $(BIN)/tocsin index add $(TEXT)/orphanet.parquet $(TEXT)/disease_texts.parquet $(TEXT)/case_reports.parquet

schemas: install
	$(BIN)/python -m tocsin_schemas schemas/json
	$(BIN)/python -m tests.support.code_table

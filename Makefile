PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
# Triton's kernel tests run on the newest release and on the oldest that is supported, which lies beside it.
OLDEST_TRITON := 3.6.0
OLDEST := $(VENV)/triton-$(OLDEST_TRITON)
TORCH := 2.13.0
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

.PHONY: demo test test-triton lint bench bench-triton

demo: $(VENV)/.installed
	$(BIN)/tilesim compare scenarios/padded-grid.toml --plot out/padded-grid.png

test: lint test-triton
	$(BIN)/pytest -n auto --ignore tests/ttgir --ignore tests/tilegemm

test-triton: $(VENV)/.kernel-installed
	$(ONE_THREAD) $(BIN)/pytest -n auto tests/ttgir tests/tilegemm
	$(ONE_THREAD) PYTHONPATH=$(abspath $(OLDEST)) $(BIN)/pytest -n auto tests/ttgir tests/tilegemm/test_*.py \
		tests/tilegemm/bench/test_probes.py

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed
	$(BIN)/python benchmarks/speed.py

bench-triton: $(VENV)/.kernel-installed
	$(ONE_THREAD) $(BIN)/python benchmarks/triton_speed.py

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	touch $@

$(VENV)/.dev-installed: $(VENV)/.installed
	$(PIP) --editable '.[dev,tables]'
	touch $@

# Where torch is a CUDA build it pins a Triton of its own, so the newest is asked for afterwards.
$(VENV)/.kernel-installed: $(VENV)/.dev-installed
	$(PIP) --no-compile torch==$(TORCH) --editable '.[kernel]'
	$(PIP) --no-compile --no-deps --upgrade triton
	$(PIP) --no-compile --no-deps --upgrade --target $(OLDEST) triton==$(OLDEST_TRITON)
	touch $@

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --no-compile
PYTEST := $(BIN)/pytest -n auto --dist worksteal -m "not long"
# Triton's kernel tests run on the newest release and on the oldest that is supported, which lies beside it.
OLDEST_TRITON := 3.6.0
OLDEST := $(VENV)/triton-$(OLDEST_TRITON)
TORCH := 2.13.0
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
CORE_SOURCES := setup.py $(wildcard sim/tilesim/timing/core/*.[ch])
WARNINGS := -Wall -Wextra -Wconversion -Wshadow -Werror
SANITIZERS := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -fno-wrapv -O1
SANITIZED := $(abspath build/sanitized)

# Packages are installed without bytecode, so the first import has to keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test test-long test-triton test-sanitized lint bench bench-triton

demo: $(VENV)/.installed
	$(BIN)/tilesim compare scenarios/padded-grid.toml --plot out/padded-grid.png

quick: $(VENV)/.core-built
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(ONE_THREAD) $(PYTEST) -q -m 'not slow and not long' --ignore tests/ttgir --ignore tests/tilegemm

test: lint test-triton test-sanitized
	$(ONE_THREAD) $(PYTEST) --ignore tests/ttgir --ignore tests/tilegemm

test-long: $(VENV)/.kernel-installed $(VENV)/.core-built
	$(ONE_THREAD) $(PYTEST) -m long

test-triton: $(VENV)/.kernel-installed $(VENV)/.core-built
	$(ONE_THREAD) $(PYTEST) tests/ttgir tests/tilegemm
	$(ONE_THREAD) PYTHONPATH=$(abspath $(OLDEST)) $(PYTEST) tests/ttgir tests/tilegemm/test_*.py \
		tests/tilegemm/bench/test_probes.py

# Python is not built with the sanitizers, so their library has to be loaded first. It frees little at its exit.
test-sanitized: $(VENV)/.kernel-installed
	TILESIM_CFLAGS='$(WARNINGS) $(SANITIZERS)' $(BIN)/python setup.py -q build --force -b $(SANITIZED) \
		--build-lib $(SANITIZED)/lib
	$(ONE_THREAD) PYTHONPATH=$(SANITIZED)/lib PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		sh -ec '$(BIN)/python -c "import tilesim.timing.core._core as c; assert \"sanitized\" in c.__file__"; \
		$(PYTEST) tests/timing/test_engines.py tests/timing/test_pinned.py tests/machine tests/designs \
		tests/ttgir/test_loops.py'

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed
	$(BIN)/python benchmarks/speed.py

bench-triton: $(VENV)/.kernel-installed
	$(ONE_THREAD) $(BIN)/python benchmarks/triton_speed.py

# An install goes on with no core if that fails to build. Here it must build, and with no warning.
$(VENV)/.core-built: $(VENV)/.dev-installed $(CORE_SOURCES)
	TILESIM_CFLAGS='$(WARNINGS)' $(BIN)/python setup.py -q build_ext --force --inplace
	touch $@

$(VENV)/.installed: pyproject.toml $(CORE_SOURCES)
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	touch $@

$(VENV)/.dev-installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable '.[dev,tables]'
	touch $@

# Where torch is a CUDA build it pins a Triton of its own, so the newest is asked for afterwards.
$(VENV)/.kernel-installed: $(VENV)/.dev-installed
	$(PIP) torch==$(TORCH) --editable '.[kernel]'
	$(PIP) --no-deps --upgrade triton
	$(PIP) --no-deps --upgrade --target $(OLDEST) triton==$(OLDEST_TRITON)
	touch $@

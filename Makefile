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
ON_OLDEST := $(ONE_THREAD) PYTHONPATH=$(abspath $(OLDEST)) $(PYTEST)
# The tests that depend most on Triton's release.
BY_RELEASE := $(patsubst %,tests/ttgir/test_%.py,device inline_ptx memories ops results warps) \
	$(patsubst %,tests/tilegemm/test_%.py,fused variants) tests/tilegemm/bench/test_probes.py
CORE_SOURCES := setup.py $(wildcard sim/tilesim/timing/core/*.[ch])
WARNINGS := -Wall -Wextra -Wconversion -Wshadow -Werror
SANITIZERS := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -fno-wrapv -O1
SANITIZED := $(abspath build/sanitized)
THEIRS := $(abspath $(VENV))/theirs
OLDEST_DSL := $(THEIRS)/dsl-4.6.0

# Packages are installed without bytecode, so the first import has to keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-quack docs quick test test-long test-cutlass test-triton test-sanitized lint bench bench-triton

demo: $(VENV)/.installed
	$(BIN)/tilesim compare scenarios/padded-grid.toml --plot out/padded-grid.png

# It ends with status 1, since it finds the bug.
demo-quack: $(OLDEST_DSL) $(THEIRS)/quack-0.6.1
	PYTHONPATH=$(THEIRS)/quack-0.6.1:$(OLDEST_DSL):$(OLDEST_DSL)/nvidia_cutlass_dsl/dsl_packages \
		$(BIN)/tilesim exec scenarios/cuda/quack_grouped.py --gpu b200 --check

docs: $(VENV)/.installed
	$(BIN)/python docs/generate.py

quick: $(VENV)/.core-built
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(ONE_THREAD) $(PYTEST) -q -m 'not slow and not long' --ignore tests/ttgir --ignore tests/tilegemm

test: lint test-triton test-sanitized
	$(ONE_THREAD) $(PYTEST) --ignore tests/ttgir --ignore tests/tilegemm

test-long: $(VENV)/.kernel-installed $(VENV)/.core-built
	$(ONE_THREAD) $(PYTEST) -m long
	$(ON_OLDEST) tests/ttgir tests/tilegemm/test_*.py

test-cutlass: $(VENV)/.core-built $(addprefix $(THEIRS)/,dsl-4.6.0 dsl-4.9.1 cutlass-4.2.0.0) \
		$(addprefix $(THEIRS)/quack-,0.6.0 0.6.1 0.6.2 0.6.5)
	$(ONE_THREAD) TILESIM_THEIRS=$(THEIRS) $(PYTEST) tests/theirs

test-triton: $(VENV)/.kernel-installed $(VENV)/.core-built
	$(ONE_THREAD) $(PYTEST) tests/ttgir tests/tilegemm
	$(ON_OLDEST) $(BY_RELEASE)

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

# Other people's kernels, each in a folder of its own. NVIDIA's licence for the CuTe DSL applies to whoever installs it.
$(THEIRS)/dsl-%: | $(VENV)/.kernel-installed
	$(PIP) --upgrade --target $@.part nvidia-cutlass-dsl==$* einops 'apache-tvm-ffi<0.2'
	rm -rf $@.part/numpy*
	mv $@.part $@

$(THEIRS)/quack-%: | $(VENV)/.kernel-installed
	$(PIP) --no-deps --target $@ quack-kernels==$*

$(THEIRS)/cutlass-%: | $(VENV)/.kernel-installed
	$(PIP) --no-deps --target $@ nvidia-cutlass==$*

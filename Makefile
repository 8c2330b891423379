# Sets up a Debian or Ubuntu machine and builds in the checkout. Plain CMake and `pip install .` need none of this.
# docs/contributing.md describes each target.
PYTHON ?= python3
CMAKE_OPTIONS ?=
JOBS ?= $(shell nproc)

BIN := .venv/bin
PIP_INSTALL := $(BIN)/pip install --quiet --no-compile
# The system's g++ serves an nvcc that refuses a newer GCC.
PACKAGES := g++ ninja-build ccache libfftw3-dev libhwy-dev python3-dev python3-venv libgtest-dev nlohmann-json3-dev
TEST_PACKAGES := libopenmpi-dev openmpi-bin gromacs lammps
CLANG := 22
CXX_FILES = $(shell git ls-files '*.c' '*.h' '*.cpp' '*.hpp' '*.cu' '*.cuh')
DATA := $(CURDIR)/python/ewaldine/data

HAS_NVCC := $(shell command -v nvcc)
HAS_GPU := $(shell nvidia-smi -L >/dev/null 2>&1 && echo yes)
# Without a GPU only the tests and the linter need the CUDA code.
CUDA ?= $(if $(and $(HAS_NVCC),$(HAS_GPU)),ON,OFF)
TEST_CUDA := $(if $(HAS_NVCC),ON,OFF)
EXTRA_openmm := $(if $(HAS_GPU),'openmm[cuda$(shell nvcc --version 2>/dev/null | grep -q "release 12" && echo 12 || echo 13)]')

CTEST := ctest --parallel $(JOBS) --output-on-failure --no-tests=error
PYTEST := -m pytest --numprocesses $(JOBS) --dist worksteal --durations 5
# These repeat the same code paths many times. Under sanitizers they run in `check-sanitizers` only.
REPETITIVE_TESTS := Tolerance[.](Random|Liquids|Crystals|Droplets|Few|Single)|Tuning[.]KeepsThe|ASlowChange
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
# Tests run side by side, so idle threads must not spin.
test test-gpu sanitize check-sanitizers check-minimum-versions: export OMP_WAIT_POLICY := passive
# Lets the build directories share the compiler cache.
export CCACHE_BASEDIR := $(CURDIR)

.PHONY: demo library openmm test test-gpu test-pip sanitize lint wheel clean configure packages test-packages
.PHONY: release-check check-sweeps check-sanitizers check-architectures check-minimum-versions
.NOTPARALLEL:

demo: library
	$(BIN)/ewaldine energy python/ewaldine/data/water.prmtop.gz python/ewaldine/data/water.rst7 \
	  --device "$$($(BIN)/python -c 'import ewaldine; print(ewaldine.devices()[-1].device)')"

library: configure .venv/package.stamp
	cmake --build build --target python_package
	cmake --install build --component python --prefix python

openmm: .venv/openmm.stamp library

test lint check-sweeps: CUDA := $(TEST_CUDA)

test: test-packages .venv/test.stamp openmm
	cmake --build build
	$(CTEST) --test-dir build
	$(BIN)/python $(PYTEST)

# Installs nothing: it uses the host's own compilers and Python packages.
test-gpu:
	cmake --preset gpu -DPython_EXECUTABLE="$$(command -v $(PYTHON))" \
	  -DEWALDINE_OPENMM=$$($(PYTHON) -c 'import openmm' 2>/dev/null && echo ON || echo OFF) $(CMAKE_OPTIONS)
	cmake --build build-gpu
	cmake --install build-gpu --component python --prefix python
	cd python && $(PYTHON) -c 'import ewaldine; assert len(ewaldine.devices()) > 1, "CUDA reports no usable device"'
	$(CTEST) --test-dir build-gpu
	PYTHONPATH="$(CURDIR)/python:$$PYTHONPATH" $(PYTHON) $(PYTEST)

# `pip install .` builds by itself, and the result runs outside the checkout. The dependencies come from .venv.
test-pip: .venv/package.stamp
	rm -rf build-pip
	$(PIP_INSTALL) --no-deps --target build-pip/site --config-settings build-dir=build-pip \
	  --config-settings cmake.define.EWALDINE_CUDA=OFF .
	cd build-pip && PYTHONPATH="site:$$(../$(BIN)/python -c 'import site; print(site.getsitepackages()[0])')" \
	  ../$(BIN)/python -S site/bin/ewaldine energy $(DATA)/water.prmtop.gz $(DATA)/water.rst7

sanitize: test-packages .venv/openmm.stamp .venv/build.stamp
	cmake --preset sanitize -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"
	cmake --build build-sanitize --target all thread_sanitizer_tests
	$(CTEST) --test-dir build-sanitize --label-regex library --exclude-regex '$(REPETITIVE_TESTS)'
	build-sanitize/tests/thread_sanitizer_tests

lint: test-packages .venv/openmm.stamp .venv/lint.stamp .venv/nvcc.stamp configure
	@tools/install-packages clang-format-$(CLANG) clang-tidy-$(CLANG) libomp-$(CLANG)-dev
	clang-format-$(CLANG) --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python tools/check_layers.py
	$(BIN)/python tools/check_device_calls.py .venv/nvcc/nvidia/cu13/bin/nvcc $(filter src/%.cu,$(CXX_FILES))
	$(BIN)/python tools/run_clang_tidy.py clang-tidy-$(CLANG) build

release-check: check-sweeps check-sanitizers check-architectures check-minimum-versions wheel

check-sweeps: export EWALDINE_FULL_SWEEPS := 1
check-sweeps: test

# ThreadSanitizer cannot see the barriers in libgomp, so OpenMP gets one thread there.
check-sanitizers:
	cmake --preset sanitize-all && cmake --build build-sanitize-all --target ewaldine_tests c_api_test
	$(CTEST) --test-dir build-sanitize-all --label-regex library
	cmake --preset sanitize-threads && cmake --build build-sanitize-threads --target ewaldine_tests
	OMP_NUM_THREADS=1 OMP_THREAD_LIMIT=1 $(CTEST) --test-dir build-sanitize-threads --tests-regex 'CallersPool|Concurrently|Ranks'

check-architectures:
	cmake --preset release -DEWALDINE_UNITY=OFF && cmake --build build-release

check-minimum-versions: openmm test-packages
	rm -rf build-minimum && $(PYTHON) -m venv build-minimum
	$(BIN)/python tools/list_minimum_versions.py > build-minimum/requirements.txt
	build-minimum/bin/pip install --quiet --no-compile --requirement build-minimum/requirements.txt
	PYTHONPATH="$(CURDIR)/python" build-minimum/bin/python $(PYTEST)

# A wheel in dist/ that holds the libraries it needs. The GPU's driver and OpenMM are the user's own.
# libstdc++ is linked in, since the process may have loaded an older one.
wheel: .venv/wheel.stamp packages
	rm -rf dist && LDFLAGS='-static-libstdc++ -Wl,--exclude-libs,libstdc++.a' $(BIN)/python -m build --outdir dist/plain \
	  --config-setting cmake.define.EWALDINE_BUNDLE_CUFFT=ON
	PATH="$(CURDIR)/$(BIN):$$PATH" auditwheel repair --exclude 'libcuda.so*' --exclude 'libOpenMM*' --wheel-dir dist dist/plain/*.whl
	mv dist/plain/*.tar.gz dist && rm -r dist/plain

configure: .venv/build.stamp packages
	cmake --preset develop -DEWALDINE_CUDA=$(CUDA) $(if $(HAS_GPU),-DCMAKE_CUDA_ARCHITECTURES=native) \
	  -DEWALDINE_OPENMM=$$(test -e .venv/openmm.stamp && echo ON || echo OFF) \
	  -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python" $(CMAKE_OPTIONS)

packages:
	@tools/install-packages $(PACKAGES)

test-packages:
	@tools/install-packages $(PACKAGES) $(TEST_PACKAGES)

.venv/pip.stamp: | packages
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) --upgrade 'pip>=25.1'
	@touch $@

.venv/build.stamp .venv/openmm.stamp .venv/test.stamp .venv/lint.stamp .venv/wheel.stamp: .venv/%.stamp: pyproject.toml .venv/pip.stamp
	$(PIP_INSTALL) --group $* $(EXTRA_$*)
	@touch $@

# The newest nvcc, which accepts GCC 16. It has its own directory, since PyTorch pins an older toolkit.
.venv/nvcc.stamp: pyproject.toml .venv/pip.stamp
	rm -rf .venv/nvcc && $(PIP_INSTALL) --target .venv/nvcc --group nvcc
	@touch $@

# The package runs from the checkout, where `library` puts its binary.
.venv/package.stamp: .venv/build.stamp
	$(PIP_INSTALL) --config-settings wheel.cmake=false --editable .
	@touch $@

clean:
	rm -rf build build-* dist .venv python/ewaldine/*.so*

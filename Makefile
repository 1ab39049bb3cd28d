# The front door: each target installs what it needs. CMake does the building.

BUILD_DIR ?= build
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
# Further flags for `plimsoll serve`.
ARGS ?=
JOBS ?= $(shell nproc)

NVCC ?= $(shell scripts/find-cuda.sh compiler)
NVCC := $(NVCC)
# A wheel is for every supported card, unless CUDA_ARCHITECTURES is given, and for one Python.
WHEEL_ARCHITECTURES := $(if $(filter undefined,$(origin CUDA_ARCHITECTURES)),all,$(CUDA_ARCHITECTURES))
WHEEL_PYTHON ?= python3
WHEEL_DIR ?= $(BUILD_DIR)/wheel
# Those of the GPUs that are present. Without any, there is no CUDA plug-in.
CUDA_ARCHITECTURES ?= $(shell scripts/find-cuda.sh architectures $(NVCC))
CUDA_ARCHITECTURES := $(CUDA_ARCHITECTURES)

# address, which includes undefined behaviour, or thread.
SANITIZER ?= address
SANITIZED_DIR = $(BUILD_DIR)/$(SANITIZER)
# The others need the Python package or the faulty program, which a sanitized build lacks.
SANITIZED_TESTS ?= tests $(addprefix --ignore=tests/,python remote ray install faults)
QUICK_SANITIZED_TESTS := base_test memory_test reply_test jinja_test
FUZZ_SECONDS ?= 60
# By default, all.
FUZZ_TARGETS ?=

export PLIMSOLL_PYTHON_ENV ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/plimsoll/python
export PLIMSOLL_BUILD_DIR := $(abspath $(BUILD_DIR))
PYTHON := $(PLIMSOLL_PYTHON_ENV)/bin/python
# Where CI is set, the summary would otherwise hold whole diffs, which bury the tests' names.
PYTEST := $(PYTHON) -m pytest -q --force-short-summary

TEST_FLAGS := -DPLIMSOLL_TESTS=ON -DPLIMSOLL_PYTHON=ON -DPython_EXECUTABLE=$(PYTHON)

# $(call configure,FOLDER,ARCHITECTURES,FLAGS)
configure = cmake -S . -B $(1) -G Ninja --log-level=WARNING '-DPLIMSOLL_CUDA_ARCHITECTURES=$(2)' \
	$(if $(2),-DCMAKE_CUDA_COMPILER=$(NVCC)) $(3)

.PHONY: build run wheel build-tests test test-all lint format clean \
	configure-sanitized test-sanitized test-sanitized-quick fuzz

build:
	scripts/setup.sh build
	$(call configure,$(BUILD_DIR),$(CUDA_ARCHITECTURES))
	cmake --build $(BUILD_DIR) -j $(JOBS) --target plimsoll $(if $(CUDA_ARCHITECTURES),plimsoll_cuda)

run: build
	exec $(BUILD_DIR)/bin/plimsoll serve $(MODEL) $(ARGS)

wheel:
	scripts/setup.sh build
	NVCC='$(NVCC)' CUDA_ARCHITECTURES='$(WHEEL_ARCHITECTURES)' CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) \
		$(WHEEL_PYTHON) -m pip wheel --verbose --no-deps --wheel-dir '$(WHEEL_DIR)' .

build-tests:
	scripts/setup.sh test
	$(call configure,$(BUILD_DIR),$(CUDA_ARCHITECTURES),$(TEST_FLAGS) $(CMAKE_FLAGS))
	cmake --build $(BUILD_DIR) -j $(JOBS)

test: build-tests
	scripts/run-unit-tests.sh $(BUILD_DIR)
	$(PYTEST) -m 'not slow'

# It compiles for every supported card, as no test runs on most.
test-all: test
ifneq ($(NVCC),)
	$(call configure,$(BUILD_DIR)/all-cuda,$(shell scripts/find-cuda.sh supported $(NVCC)))
	cmake --build $(BUILD_DIR)/all-cuda -j $(JOBS) --target plimsoll_cuda
else
	@echo "SKIPPED: compiling for every CUDA architecture, as there is no nvcc"
endif
	$(PYTEST) -s -m slow

configure-sanitized:
	scripts/setup.sh sanitize
	$(call configure,$(SANITIZED_DIR),,-DPLIMSOLL_TESTS=ON -DPLIMSOLL_SANITIZER=$(SANITIZER) \
		-DCMAKE_CXX_COMPILER=$$(command -v clang++-22 || command -v clang++-19 || echo clang++))

test-sanitized: configure-sanitized
	scripts/setup.sh test
	cmake --build $(SANITIZED_DIR) -j $(JOBS)
	scripts/run-unit-tests.sh $(SANITIZED_DIR)
	PLIMSOLL_BUILD_DIR=$(SANITIZED_DIR) $(PYTEST) -m 'not slow' $(SANITIZED_TESTS)

test-sanitized-quick: configure-sanitized
	cmake --build $(SANITIZED_DIR) -j $(JOBS) --target $(QUICK_SANITIZED_TESTS)
	scripts/run-unit-tests.sh $(SANITIZED_DIR) $(QUICK_SANITIZED_TESTS)

fuzz: override SANITIZER = address
fuzz: configure-sanitized
	scripts/setup.sh test
	cmake --build $(SANITIZED_DIR) -j $(JOBS) --target fuzzer fuzz_replay
	$(PYTHON) -m tests.fuzz.run --build-dir $(SANITIZED_DIR) --seconds $(FUZZ_SECONDS) $(FUZZ_TARGETS)

# clang-tidy needs the compile commands of every file, the CUDA plug-in's too.
lint format:
	scripts/setup.sh test
	scripts/setup.sh lint
	$(call configure,$(BUILD_DIR)/lint,$(if $(NVCC),80),$(TEST_FLAGS))
	$(PYTHON) scripts/lint.py --build-dir $(BUILD_DIR)/lint --jobs $(JOBS) $(if $(filter format,$@),--fix)

clean:
	rm -rf $(BUILD_DIR)

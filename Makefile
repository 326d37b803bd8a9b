# Every target sets up what it needs: .venv, torch, and the build in build/.
PYTHON ?= python3
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct

export PATH := $(CURDIR)/.venv/bin:$(PATH)
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT_INSTALL := $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq
CPP_FILES = $(shell find csrc examples include tests -name '*.cpp' -o -name '*.h')
CONFIGURE := cmake -S . -G Ninja -Wno-dev --log-level=ERROR -DSOFTNPU_TESTS=ON -DSOFTNPU_WERROR=ON

.PHONY: build demo test test-cpp test-sanitized test-full lint format wheel bench conformance \
  gtest clang-tools

build: .venv/ready
	pip install -q --no-build-isolation --no-deps -e . -Cbuild-dir=build/device

demo: build
	python examples/chat.py --model '$(MODEL)'
	python examples/llm.py --model '$(MODEL)'

test: build test-cpp
	pytest -q

test-full: test
	pip install -q --no-build-isolation -e '.[libraries]' -Cbuild-dir=build/device
	pytest -q -m full

test-cpp: .venv/ready gtest
	$(CONFIGURE) -B build/tests -DSOFTNPU_TORCH=OFF -DCMAKE_BUILD_TYPE=Release
	cmake --build build/tests
	build/tests/runtime_tests --gtest_brief=1
	build/tests/kernels_tests --gtest_brief=1

# Without address randomisation, which older ThreadSanitizers cannot follow on newer kernels.
test-sanitized: .venv/ready gtest
	set -e; for sanitizer in thread address,undefined; do \
	  folder=build/$${sanitizer%,*}; \
	  $(CONFIGURE) -B $$folder -DSOFTNPU_TORCH=OFF \
	    -DCMAKE_CXX_FLAGS="-O1 -g -fsanitize=$$sanitizer -fno-sanitize-recover=all"; \
	  cmake --build $$folder --target runtime_tests; \
	  $$(setarch -R true 2>/dev/null && echo setarch -R) $$folder/runtime_tests --gtest_brief=1; \
	done

lint: build gtest clang-tools
	ruff check .
	ruff format --check .
	mypy
	clang-format --dry-run -Werror $(CPP_FILES)
	$(CONFIGURE) -B build/lint -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON -DSOFTNPU_WERROR=OFF
	.ci/files-to-tidy | xargs -r -n 1 -P $$(nproc) clang-tidy -p build/lint --quiet

format: build clang-tools
	ruff check --fix-only -q .
	ruff format -q .
	clang-format -i $(CPP_FILES)
	python tools/operator_table.py

wheel: build
	pip wheel -q --no-build-isolation --no-deps -w dist . -Cbuild-dir=build/device

bench: build
	python bench $(ONLY)

conformance: build
	python tools/conformance/run.py $(or $(UPSTREAM),$(error set UPSTREAM to a folder with pytorch/ and op-plugin/)) $(ONLY)

.venv/ready: pyproject.toml
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	pip install -q torch==2.13.0 scikit-build-core cmake ninja
	pip install -q --no-build-isolation -e '.[dev]' -Cbuild-dir=build/device
	touch $@

gtest:
	@echo '#include <gtest/gtest.h>' | $(CXX) -E -x c++ - >/dev/null 2>&1 || ($(APT_INSTALL) libgtest-dev)

clang-tools:
	@(command -v clang-tidy && command -v clang-format) >/dev/null || \
	  ($(APT_INSTALL) clang-tidy clang-format libomp-dev)

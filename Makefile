PYTHON ?= python3
VENV ?= .venv
# Extras to install with the package, such as `make demo EXTRAS=cuda13`.
EXTRAS ?=

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet
PACKAGE := $(VENV)/.package-$(EXTRAS)
NATIVE := $(shell find registry/native registry/*/include phi_lite/_ops/native phi_lite/_torch/*/native backends/*/native -type f) CMakeLists.txt
FORMATTED = $(shell git ls-files '*.c' '*.cpp' '*.hpp' '*.cu' '*.cuh')
# A file's tests stay together, and the files in order: those of torch devices must come last.
PARALLEL ?= -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-newest test-full test-large lint docs bench everything clean

demo: $(PACKAGE)
	$(BIN)/python examples/demo.py

test: $(PACKAGE) $(VENV)/.group-test
	$(BIN)/pytest $(PARALLEL)

test-newest: $(VENV)/.group-uv
	PATH="$(abspath $(BIN)):$$PATH" tools/test_newest.sh $(PARALLEL)

test-full: everything test $(VENV)/.group-uv
	$(BIN)/pytest -m slow
	TEST_WITHOUT_EXTENSIONS=1 $(BIN)/pytest
	PATH="$(abspath $(BIN)):$$PATH" tools/test_oldest.sh $(PARALLEL)
	PATH="$(abspath $(BIN)):$$PATH" tools/sanitize.sh
	PATH="$(abspath $(BIN)):$$PATH" tools/test_aarch64.sh

test-large: $(PACKAGE) $(VENV)/.group-test
	$(BIN)/pytest -m large

lint: $(PACKAGE) $(VENV)/.group-lint $(VENV)/.group-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@$(BIN)/clang-format --dry-run --Werror $(FORMATTED)
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: $(VENV)/.group-lint
	$(BIN)/mkdocs build --strict

bench: $(PACKAGE) $(VENV)/.group-bench
	$(BIN)/python -m benchmarks $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m benchmarks overview edges)
	$(if $(ARGS),,THP_MEM_ALLOC_ENABLE=1 $(BIN)/python -m benchmarks kernels --device cpu)
	$(BIN)/python -m benchmarks.report

# The optional libraries, whose tests skip and whose benchmark columns are empty without them.
everything: $(PACKAGE) $(VENV)/.group-frameworks $(VENV)/.group-bench

clean:
	rm -rf $(VENV) build dist site

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(PIP) install "pip>=25.1"

$(PACKAGE): pyproject.toml $(NATIVE) | $(BIN)/python
	@echo "Building phi-lite; the first time takes a minute or two."
	$(PIP) install --editable ".$(if $(EXTRAS),[$(EXTRAS)])"
	@touch $@

$(VENV)/.group-%: pyproject.toml | $(BIN)/python
	$(PIP) install --group $*
	@touch $@

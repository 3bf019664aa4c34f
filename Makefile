PYTHON ?= python3
BIN := .venv/bin
DEVICE ?= cuda

.PHONY: demo test test-gpu install

demo: .venv/installed
	$(BIN)/dfpipe demo

test: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist loadfile

# Holds every GPU path against the CPU's results, and times it. DEVICE=cpu runs the same code with no GPU.
test-gpu: .venv/installed-dev
	DFPIPE_TEST_DEVICE=$(DEVICE) $(BIN)/pytest tests/gpu tests/pipeline/test_spectrum.py; tests=$$?; \
	$(BIN)/python benchmarks/gpu.py --device $(DEVICE) && exit $$tests

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --editable '.[dev,tensorboard,transformers]'
	touch $@

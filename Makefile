PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo study test lint benchmark gpu

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[test]"
	touch $@

demo: install
	$(BIN)/seqknobs demo

study: install
	$(BIN)/seqknobs study --config configs/study/demo.yaml --out runs/study

# One thread for each of the test processes, which would otherwise fight over the cores.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# DATA is a Topical-Chat clone, BOOKS a corpus, and FLAGS any more of `python -m benchmarks --help`.
DATA ?= sample
BOOKS ?= sample/books
BENCHMARKS = $(BIN)/python -m benchmarks --data "$(DATA)" --books "$(BOOKS)" $(FLAGS)

benchmark: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[benchmark]"
	$(BENCHMARKS)

# Checks and times the GPU paths.
gpu: install
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'torch finds no GPU'"
	$(BIN)/pytest tests/test_gpu*.py
	$(BENCHMARKS) --device cuda

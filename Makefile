PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo study test lint gpu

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

# Checks and times the GPU paths. DATA is a Topical-Chat clone, and BOOKS a corpus.
DATA ?= sample
BOOKS ?= sample/books
gpu: install
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'torch finds no GPU'"
	$(BIN)/pytest tests/test_gpu.py
	$(BIN)/python -m benchmarks.generation $(DATA) --device cuda --contexts 120 --tokens 40
	$(BIN)/python -m benchmarks.training $(BOOKS) --accelerator cuda --precision bf16-mixed --models 30 --steps 1000

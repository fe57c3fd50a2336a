PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test check benchmark gpu

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/spectrum-mdl demo --out demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install
	$(BIN)/python benchmarks/speed.py

# The tests that compare a GPU with the CPU, and then the benchmark on that GPU.
gpu: install
	$(BIN)/pytest -m gpu
	$(BIN)/python benchmarks/speed.py --device cuda

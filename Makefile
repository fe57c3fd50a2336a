PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test check benchmark gpu inductor slurm

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/spectrum-mdl demo --out demo

# The two workers share two cores. NumPy reads its number of threads when it loads, before any test can set it.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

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

# The training steps as Inductor compiles them for the CPU, against the eager ones. It needs a C++ compiler.
inductor: install
	$(BIN)/pytest -m inductor -s

# A sweep on a real Slurm of one node, in a network of its own that has only the loopback device.
# It needs root, and Debian's slurmctld, slurmd, slurm-client and munge. Slurm wants one address beside 127.0.0.1.
slurm: install
	unshare --net sh -c 'ip link set lo up && ip address add 127.0.0.2/8 dev lo && $(BIN)/pytest -m slurm -s'

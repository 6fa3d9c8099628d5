# Each target sets up .venv first. To use an environment of your own instead: make PYTHON=python3 gpu-check
PYTHON ?= .venv/bin/python
SETUP := $(if $(filter .venv/bin/python,$(PYTHON)),.venv/.installed)

.PHONY: demo test lint edge-check install-check gpu-check bench

demo: $(SETUP)
	$(PYTHON) -m dgdeploy demo --force

# One thread per worker, since thread pools that share cores slow each other tenfold.
test: lint
	OMP_NUM_THREADS=1 $(PYTHON) -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

lint: $(SETUP)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy
	$(PYTHON) -c "from importlinter.cli import lint_imports_command as lint; lint()"

edge-check: $(SETUP)
	$(PYTHON) -m checks.edge

# It needs python3.10 to python3.12, and 25 GB. For one version of torch: make install-check TORCH=2.11
install-check: $(SETUP)
	$(PYTHON) -m checks.install $(TORCH)

gpu-check: $(SETUP)
	$(PYTHON) -c "from dgdeploy.runtime.device import resolve_device; resolve_device('cuda')"
	$(PYTHON) -m pytest -m gpu
	$(PYTHON) -m dgdeploy doctor --self-test

# On an idle machine. It rewrites benchmarks/results/, docs/performance.md and docs/fleet.md. For some parts: make bench PARTS=cold_start
bench: $(SETUP)
	$(PYTHON) -m benchmarks $(PARTS)

.venv/.installed: pyproject.toml constraints.txt
	python3 -m venv .venv
	.venv/bin/python -m pip install --quiet --upgrade pip
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

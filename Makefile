# Each target sets up .venv first. To use an environment of your own instead: make PYTHON=python3 gpu-check
PYTHON ?= .venv/bin/python
SETUP := $(if $(filter .venv/bin/python,$(PYTHON)),.venv/.installed)

.PHONY: demo test lint constraints edge-check install-check gpu-check gpu-wheels bench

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

# Take the newest version of everything. Run `make test` before you commit the result.
constraints: $(SETUP)
	$(PYTHON) -m pip install --quiet --upgrade --upgrade-strategy eager --editable ".[dev]"
	head -1 constraints.txt > constraints.new
	$(PYTHON) -m pip freeze --exclude-editable >> constraints.new
	mv constraints.new constraints.txt
	$(PYTHON) -m uv pip compile edge/pyproject.toml --extra cpu --extra reports --extra serve --python-version 3.10 \
		--only-binary onnxruntime --upgrade --no-header --no-annotate --quiet --output-file edge/constraints.txt

edge-check: $(SETUP)
	$(PYTHON) -m checks.edge

# It needs python3.10 to python3.12, and 25 GB. For one version of torch: make install-check TORCH=2.11
install-check: $(SETUP)
	$(PYTHON) -m checks.install $(TORCH)

# A GPU machine may have no network, so without .venv, a python3 that already has PyTorch is used as it is.
HAS_TORCH := $(shell python3 -c "import importlib.util as u; print('python3' if u.find_spec('torch') else '')")
GPU_READY := $(if $(SETUP),$(if $(wildcard .venv/.installed),,$(HAS_TORCH)))
gpu-check: $(if $(GPU_READY),,$(SETUP))
	$(or $(GPU_READY),$(PYTHON)) -m checks.gpu

# For a GPU machine with no network: bring .wheels/ with the checkout.
GPU_PYTHON ?= 3.12
gpu-wheels: $(SETUP)
	$(PYTHON) -m checks.gpu --download $(GPU_PYTHON)

# On an idle machine. It rewrites benchmarks/results/, docs/performance.md and docs/fleet.md. For some parts: make bench PARTS=cold_start
bench: $(SETUP)
	$(PYTHON) -m benchmarks $(PARTS)

.venv/.installed: pyproject.toml constraints.txt
	python3 -m venv .venv
	.venv/bin/python -m pip install --quiet --upgrade pip
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

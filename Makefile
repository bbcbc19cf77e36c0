PYTHON ?= python3
# ArviZ 1.x needs Python 3.12 or newer.
NEWER_PYTHON ?= python3.12
BIN := .venv/bin
INSTALL := install --quiet --constraint $(CURDIR)/constraints.txt

.PHONY: demo test lint docs cuda test-arviz1 test-installs test-lowest

demo: .venv/.product
	$(BIN)/csefe demo

test: .venv/.tools
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# The manual, as build/site/index.html. Any warning is an error. SPHINX passes more options.
docs: .venv/.tools
	PATH="$(CURDIR)/$(BIN):$$PATH" sphinx-build --fail-on-warning --fresh-env --quiet $(SPHINX) docs build/site

# The GPU tests and the benchmark, to which SPEED passes options, such as --published FOLDER.
cuda: .venv/.tools
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'torch sees no GPU')"
	$(BIN)/pytest -m cuda -n 4
	$(BIN)/python -m experiments.speed --device cuda $(SPEED)

test-arviz1:
	$(NEWER_PYTHON) -m venv .venv-arviz1
	.venv-arviz1/bin/pip install --quiet "arviz>=1,<2" h5netcdf h5py pytest
	.venv-arviz1/bin/pytest --noconftest tests/analysis/test_arviz_adapter.py

# A wheel, and then the last commit by its git URL, each run the demo in a clean environment elsewhere.
test-installs: test-lowest
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; cd "$$work"; \
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir . "$(CURDIR)"; \
	for source in ./*.whl "git+file://$(CURDIR)"; do \
		$(PYTHON) -m venv --clear env; env/bin/pip $(INSTALL) "$$source"; env/bin/csefe demo --epochs 2; \
	done

# The tests, with each dependency at its lower bound in pyproject.toml.
test-lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	sed -n 's/^ *"\([a-z0-9-]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml > .venv-lowest/bounds.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/bounds.txt --editable ".[dev,experiments]"
	.venv-lowest/bin/pytest -n 2 --dist worksteal --ignore tests/experiments

.venv/.product: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip $(INSTALL) --editable .
	touch $@

.venv/.tools: .venv/.product
	$(BIN)/pip $(INSTALL) --editable ".[dev,docs,experiments]"
	touch $@

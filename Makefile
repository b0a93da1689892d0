# To pin torch, or to choose one of its builds:  make test TORCH=torch==2.13.0
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch>=2.11
BIN = $(VENV)/bin

FLOORS ?= .venv-floors
DEVICE ?= cuda

.PHONY: demo test test-floors gpu-check lint setup

demo: $(VENV)/.installed
	$(BIN)/pipeline run specs/flights_towers.yaml

test: setup
	$(BIN)/pytest --numprocesses auto --dist worksteal

# The tests, with each dependency at the least version that pyproject.toml declares. TORCH=torch==X overrides torch's.
# Triton's client, which one file of tests reads configs with, needs a later protobuf.
test-floors: $(FLOORS)/.installed
	$(FLOORS)/bin/pytest --ignore tests/serving/test_triton.py $(or $(TESTS),--numprocesses auto --dist worksteal)

# Writes gpu-report.md. It installs nothing from an index: without `make setup`, it uses $(PYTHON) as it is.
gpu-check:
	$(if $(wildcard $(VENV)/.installed-dev),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu_check --device $(DEVICE) \
		$(if $(QUICK),--quick) $(if $(WHEELS),--wheels $(WHEELS))

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(VENV)/.installed-dev

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet '$(TORCH)'
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# The development tools may raise some packages, so the floors are installed both before and after them.
AT_FLOORS = --quiet --no-compile --constraint $(FLOORS)/floors.txt --editable '.[forecast,serve,sklearn,tensorboard,tune]' pandas polars
$(FLOORS)/.installed: pyproject.toml
	$(PYTHON) -m venv $(FLOORS)
	(grep -oE '"[A-Za-z0-9-]+>=[0-9.]+' pyproject.toml | tr -d '"' | grep -v '^torch>'; echo '$(TORCH)') \
		| sed 's/>=/==/' > $(FLOORS)/floors.txt
	$(FLOORS)/bin/pip install $(AT_FLOORS)
	$(FLOORS)/bin/pip install --quiet --no-compile --editable '.[dev]'
	$(FLOORS)/bin/pip install $(AT_FLOORS) --no-warn-conflicts
	touch $@

PYTHON ?= python3
VENV ?= .venv
BIN = $(abspath $(VENV))/bin
PYTEST = PATH="$(BIN):$$PATH" pytest --numprocesses auto --dist worksteal

# The tests start Python hundreds of times. Without bytecode, each start would compile the sources
# again; and the threads of NumPy's BLAS would spin against the other workers.
test pytest: export PYTHONDONTWRITEBYTECODE =
test pytest: export OPENBLAS_NUM_THREADS = 1

.PHONY: compare demo test pytest docs lint

demo: $(VENV)/.with-base
	$(BIN)/python examples/demo.py

test: $(VENV)/.with-test
	PATH="$(BIN):$$PATH" lit --succinct --verbose tests/filecheck
	$(PYTEST) -m "not slow"

pytest: $(VENV)/.with-test
	$(PYTEST) $(ARGS)

docs: $(VENV)/.with-base
	$(BIN)/python scripts/generate_references.py

lint: $(VENV)/.with-lint
	$(BIN)/python scripts/generate_references.py --check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" pyright

compare: $(VENV)/.with-peers
	$(BIN)/python benchmarks/comparison/compare.py $(ARGS)

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

# `base` is the product alone; any other name is an extra in pyproject.toml.
$(VENV)/.with-%: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".$(if $(filter base,$*),,[$*])"
	@touch $@

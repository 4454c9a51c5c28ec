PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test benchmark

demo: .venv/installed
	$(BIN)/tfpipe run

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

benchmark: .venv/installed .venv/installed-peers
	PYTHONPATH=.venv/peers $(BIN)/python -m tools.benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[dev,beam,jax]"
	touch $@

.venv/installed-peers: tools/benchmarks/peers.txt | $(BIN)/python
	$(BIN)/python -m pip install -q --upgrade --no-deps --target .venv/peers -r $<
	touch $@

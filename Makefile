PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: run test lint bench gpu
.PRECIOUS: .venv/%.installed

run: .venv/run.installed
	$(BIN)/python train.py $(ARGS)

test: .venv/test.installed
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/test.installed .venv/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/bench.installed
	$(BIN)/python -m benchmarks.speed $(ARGS)

gpu: .venv/test.installed .venv/bench.installed
	$(BIN)/python -m benchmarks.device $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter run,$*),,[$*])"
	touch $@

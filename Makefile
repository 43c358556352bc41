PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin

.PHONY: demo test lint bench constraints

demo: .venv/.demo
	rm -rf feature_repo/data
	$(BIN)/python feature_repo/demo.py

test: .venv/.dev
	$(BIN)/pytest -n auto --dist loadgroup $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.dev
	PYTHONPATH=feature_repo:tests $(BIN)/python benchmarks/run.py $(ARGS)

# Pins whatever is installed now.
constraints:
	$(BIN)/pip freeze --exclude-editable | grep '==' > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@

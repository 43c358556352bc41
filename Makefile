# Not 3.15: Feast needs pandas 2, which has no build for it.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

# The tests of values and commands, which also run on other versions of our dependencies.
VALUES := oracle folders membership repeats keys entities sklearn csv times sources statistics codes values pins commands machine memory bins revisions rolling
# Those of how we meet Feast, which also run on its other releases.
FEAST := internals registry feast_calls materialize pins push deployment

.PHONY: demo test test-slow test-warehouses test-lowest test-newest test-feast lint bench constraints

demo: .venv/.demo
	rm -rf feature_repo/data
	$(BIN)/python feature_repo/demo.py

test: .venv/.dev
	$(BIN)/pytest -n auto --dist loadgroup $(ARGS)

test-slow: .venv/.dev
	$(BIN)/pytest -n auto --dist loadgroup -m slow $(ARGS)

test-warehouses: .venv/.dev .venv/.dev-warehouses .cache/trino/bin/trino-server
	$(BIN)/pytest -m warehouse $(ARGS)

# Each starts afresh and without constraints.txt, as a user's install does.
test-lowest: RESOLUTION := lowest-direct
test-newest: RESOLUTION := highest
test-lowest: .cache/python-3.11/bin/python
test-newest: $(BIN)/python
test-lowest test-newest: .venv/.dev
	$(BIN)/uv venv --quiet --clear --python $(filter %/python,$^) .cache/$@
	$(BIN)/uv pip install --python .cache/$@ --resolution $(RESOLUTION) \
		--requirements pyproject.toml --extra delta --extra report --extra sklearn
	$(BIN)/uv pip install --python .cache/$@ --editable . hypothesis polars pytest pytest-xdist
	.cache/$@/bin/pytest -n auto --dist loadgroup -m 'not server' \
		$(VALUES:%=tests/test_%.py) $(ARGS)

# Feast's release, and Python's. `test` has 0.69 on 3.14.
test-feast: test-feast-0.66-3.11 test-feast-0.67-3.12 test-feast-0.68-3.13

test-feast-%: RELEASES = $(subst -, ,$*)
test-feast-%: .venv/.dev
	$(MAKE) .cache/python-$(word 2,$(RELEASES))/bin/python
	$(BIN)/uv venv --quiet --clear --python .cache/python-$(word 2,$(RELEASES))/bin/python .cache/$@
	$(BIN)/uv pip install --quiet --python .cache/$@ --editable . hypothesis pytest pytest-xdist \
		'feast[duckdb,postgres,redis]==$(word 1,$(RELEASES)).*'
	.cache/$@/bin/pytest -n auto --dist loadgroup -m 'not server and not slow' \
		$(FEAST:%=tests/test_%.py) $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.dev .venv/.dev-bench
	PYTHONPATH=feature_repo:tests $(BIN)/python benchmarks/run.py $(ARGS)

# Pins whatever is installed now.
constraints:
	$(BIN)/pip freeze --exclude-editable | grep '==' > constraints.txt

.cache/python-%/bin/python:
	micromamba create --yes --quiet --prefix $(CURDIR)/.cache/python-$* --channel conda-forge python=$*

.cache/trino/bin/trino-server:
	micromamba create --yes --quiet --prefix $(CURDIR)/.cache/trino --channel conda-forge trino-server

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@

PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test torture lint experiments bench

demo: .venv/test.stamp
	@$(BIN)/python examples/demo.py

test: .venv/test.stamp
	@# Hundreds of commands are started, which is slow if Python is told to write no bytecode.
	@$(BIN)/python -m compileall -q shadowfs memstore mailbox
	$(BIN)/pytest -n auto --dist worksteal

torture: .venv/test.stamp
	SHADOWFS_TORTURE=1 $(BIN)/pytest -s tests/proof
	SHADOWFS_TORTURE=1 $(BIN)/pytest -n auto tests/effects tests/etcd tests/revise tests/run tests/service
	SHADOWFS_MODEL_EXAMPLES=1500 $(BIN)/pytest tests/core/test_model.py

lint: .venv/lint.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

experiments: .venv/experiments.stamp
	$(BIN)/python -m experiments

bench: .venv/test.stamp
	$(BIN)/python -m benchmarks

# pip is the target because a venv that failed half way has an interpreter, but no pip.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'shadowfs needs Python 3.11 or later. Try: make PYTHON=python3.12' >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/test.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.[test]'
	@touch $@

.venv/lint.stamp: .venv/test.stamp
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.[test,lint]'
	@touch $@

.venv/experiments.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.[experiments]'
	@touch $@

# TORCH picks the torch build: auto, cu126 (for a V100), cpu or default. See scripts/setup.sh.
TORCH ?= auto
PYTHON ?= python3
# The tests to run, as for `pytest -m`. MARKS= runs them all.
MARKS ?= not slow
BIN = .venv/bin

.PHONY: run test lint lower-bounds setup setup-dev

run: setup
	$(BIN)/python train.py fit $(ARGS)

test: setup-dev
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder -m "$(MARKS)" $(ARGS)

lint: setup-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

lower-bounds:
	PYTHON="$(PYTHON)" bash scripts/lower-bounds.sh

setup:
	@PYTHON="$(PYTHON)" bash scripts/setup.sh "$(TORCH)"

setup-dev:
	@PYTHON="$(PYTHON)" bash scripts/setup.sh "$(TORCH)" dev

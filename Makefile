VERSION := $(strip $(shell cat .python-version))
PYTHON ?= python$(VERSION)
BIN := .venv/bin

.PHONY: demo test pytest quick checks install

demo: install
	$(BIN)/marl-grid run market

test: checks pytest

pytest: install
	$(BIN)/pytest -q --numprocesses 2

quick: checks
	$(BIN)/pytest -q --numprocesses 2 -m "not slow"

checks: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(BIN)/pip install --quiet $(PIP_FLAGS) --constraint constraints.txt --editable '.[dev]'
	touch $@

.venv/pyvenv.cfg: .python-version
	@$(PYTHON) --version 2>/dev/null | grep -qF "Python $(VERSION)." || { \
	  echo "marl_grid needs Python $(VERSION), the newest that Ray is built for, and '$(PYTHON)' is missing or another version."; \
	  echo "Get it with 'uv python install $(VERSION)', 'pyenv install $(VERSION)' or from python.org."; \
	  echo "If it has another name here, run: make PYTHON=/path/to/python"; exit 1; } >&2
	$(PYTHON) -m venv --clear .venv

# `make run` and `make test` each work alone on a fresh machine.
PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: run test test-quick lint bench install open3d-libraries

run: install
	dvc repro

test: install open3d-libraries
	pytest

test-quick: install open3d-libraries
	pytest -m "not slow"

lint: install
	ruff check .
	ruff format --check .
	mypy
	lint-imports

# `make bench ONLY=knn` runs one.
bench: $(VENV)/.bench open3d-libraries
	python -m benchmarks $(ONLY)

install: $(VENV)/.dev .git

# The demo never imports Open3D, so `make run` does without these.
open3d-libraries:
	scripts/install-system-packages.sh open3d

$(VENV)/bin/pip:
	scripts/install-system-packages.sh base $(PYTHON)
	$(PYTHON) -m venv $(VENV)

$(VENV)/.dev: pyproject.toml constraints.txt | $(VENV)/bin/pip
	$(VENV)/bin/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(VENV)/bin/pip install --constraint constraints.txt --editable ".[bench]"
	touch $@

# DVC needs a repository, which a downloaded archive lacks.
.git: | $(VENV)/bin/pip
	git init --quiet

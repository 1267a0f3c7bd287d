PYTHON ?= python3
# TORCH=cpu takes PyTorch's CPU build, which spares gigabytes of CUDA libraries. It applies to a new .venv.
TORCH ?=
BIN := .venv/bin

.PHONY: demo test test-deployment

demo: .venv/installed
	$(BIN)/fedfilter simulate demo

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

# Starts a SuperLink, SuperNodes and Ray on this machine. Needs no download after `make test`.
test-deployment: .venv/installed-dev
	$(BIN)/pytest -m network

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/torch: | $(BIN)/python
ifneq ($(TORCH),)
	$(BIN)/python -m pip install uv
	$(BIN)/uv pip install --python $(BIN)/python --torch-backend=$(TORCH) torch torchvision
endif
	touch $@

.venv/installed: pyproject.toml | .venv/torch
	$(BIN)/python -m pip install -e .
	touch $@

.venv/installed-dev: pyproject.toml | .venv/torch
	$(BIN)/python -m pip install -e '.[dev]'
	touch $@ .venv/installed

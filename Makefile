PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin

.PHONY: demo test lint gpu-check

demo: .venv/.has-hf
	$(BIN)/votive ask "In which year did the fire happen?" --answer number \
		--model hf:HuggingFaceTB/SmolLM2-360M-Instruct \
		--context cookbook/data/mill.txt --no-reasoning --max-tokens 64 --seed 1

test: .venv/.has-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# For example: make gpu-check ARGS="--shape 8b"
gpu-check: .venv/.has-hf
	$(BIN)/python -m benchmarks.local_gpu $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# .has-EXTRA marks that the extra is installed as pyproject.toml and constraints.txt now stand.
.venv/.has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@

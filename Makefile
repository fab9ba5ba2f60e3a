PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
export SET NAME

.PHONY: demo install preset compare test lint

demo: install
	"$(BIN)/dvc" repro
	@"$(BIN)/histotailor" results

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv "$(VENV)"
	"$(BIN)/pip" install --quiet --constraint constraints.txt --editable ".[dev,transformers]"
	touch $@

# xargs splits SET as a shell would, quotes included, but runs and expands nothing in it.
preset: install
	@printf '%s' "$$SET" | xargs histotailor preset "$(P)"

compare: install
	@histotailor compare "$$NAME"

lint: install
	ruff check . && ruff format --check . && mypy && lint-imports

test: lint
	"$(BIN)/pytest" --numprocesses 2 --dist loadfile

PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
export SET NAME RUN

.PHONY: demo install preset compare k8s-train k8s-attach k8s-fetch k8s-cancel k8s-list test test-k8s lint

demo: install
	"$(BIN)/dvc" repro
	@"$(BIN)/histotailor" results

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv "$(VENV)"
	"$(BIN)/pip" install --quiet --constraint constraints.txt --editable ".[dev,s3,transformers]"
	touch $@

# xargs splits SET as a shell would, quotes included, but runs and expands nothing in it.
preset: install
	@printf '%s' "$$SET" | xargs histotailor preset "$(P)"

compare: install
	@histotailor compare "$$NAME"

k8s-train: install
	@histotailor cluster train $(if $(DRY),--dry-run) $(if $(DETACH),--detach) $(if $(ALL),--all)

k8s-attach k8s-fetch: k8s-%: install
	@histotailor cluster $* $${RUN:+"$$RUN"} $(if $(ALL),--all)

k8s-cancel k8s-list: k8s-%: install
	@histotailor cluster $* $${RUN:+"$$RUN"}

lint: install
	ruff check . && ruff format --check . && mypy && lint-imports

test: lint
	"$(BIN)/pytest" --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-k8s: install
	tests/cluster/with-cluster.sh "$(BIN)/pytest" -m cluster tests/cluster

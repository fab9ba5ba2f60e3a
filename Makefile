PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
PEERS ?= .peers
export PEERS

.PHONY: demo install lint test test-k8s test-wheel test-studies test-gpu bench docs

demo: repro
	@"$(BIN)/histotailor" results

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv "$(VENV)"
	"$(BIN)/pip" install --quiet --constraint constraints.txt --editable ".[dev,s3]"
	touch $@

include study.mk
$(STUDY): install

lint: install
	ruff check . && ruff format --check . && mypy && lint-imports

test: lint
	"$(BIN)/pytest" --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-k8s: install
	tests/cluster/with-cluster.sh "$(BIN)/pytest" -m cluster tests/cluster

test-wheel: install
	"$(BIN)/pytest" -m wheel tests/test_wheel.py

test-studies: install
	"$(BIN)/pytest" --numprocesses 2 --dist loadfile -m "wheel or studies" tests/test_wheel.py tests/test_studies.py

test-gpu: install
	"$(BIN)/python" -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "torch finds no GPU")'
	"$(BIN)/pytest" -k cuda tests/training
	"$(BIN)/python" benchmarks/speed/run.py gpu --repeats 1

docs: install
	"$(BIN)/python" docs/parameters.py

bench: $(PEERS)/.installed
	"$(BIN)/python" benchmarks/speed/run.py $(PARTS)

# The peers' environment sees ours, and installs nothing into it.
PACKAGES := import sysconfig; print(sysconfig.get_path("purelib"))
$(PEERS)/.installed: benchmarks/speed/peers.txt $(VENV)/.installed
	"$(BIN)/python" -m venv "$(PEERS)"
	"$(BIN)/python" -c '$(PACKAGES)' > "$$("$(PEERS)/bin/python" -c '$(PACKAGES)')/ours.pth"
	"$(PEERS)/bin/pip" install --quiet --requirement $<
	"$(PEERS)/bin/pip" install --quiet --no-deps tiatoolbox==2.1.3
	touch $@

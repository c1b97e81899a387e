# Every target installs what it needs into $(VENV). Kafka needs Java 17 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed-dev
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock

.PHONY: chaos demo test lint format check-k8s lock

# The example, on a local Kafka.
demo: $(VENV)/.installed
	@$(BIN)/threshold demo

# For example: make test ARGS='-m "not kafka"', or make test KAFKA_VERSION=3.9.1
test: $(INSTALLED)
	$(BIN)/pytest $(ARGS)

# Seeded faults on three brokers and three workers. For example: make chaos ARGS='--seeds 4 --faults 50'
chaos: $(INSTALLED)
	$(BIN)/python -m tests.faults.chaos $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Rewrites schemas/ from the message types.
.PHONY: schemas
schemas: $(VENV)/.installed
	$(BIN)/python -m processor.messages.schemas schemas
	$(BIN)/python -m processor.web.openapi schemas/openapi.json

# Applies k8s/ to a real API server. Needs kube-apiserver, etcd, kubectl and openssl on PATH.
check-k8s: $(INSTALLED)
	CI=true $(BIN)/pytest tests/deploy/check_apiserver.py

# The Prometheus Operator wants the plain rules file wrapped in a resource.
k8s/components/prometheus/rules.yaml: k8s/components/prometheus/alerts.yaml
	printf '%s\n' '# Generated from alerts.yaml: make $@' 'apiVersion: monitoring.coreos.com/v1' \
		'kind: PrometheusRule' 'metadata:' '  name: threshold' 'spec:' > $@
	sed 's/^./  &/' $< >> $@

# Pins new dependencies; ARGS=--upgrade moves the old pins too.
lock: $(BIN)/python
	$(PIP_INSTALL) uv
	$(BIN)/uv pip compile pyproject.toml --quiet --extra dev --universal --python-version 3.11 --no-annotate \
		--custom-compile-command 'make lock' --output-file requirements.lock $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed; name one with PYTHON=")'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/.installed: pyproject.toml requirements.lock | $(BIN)/python
	$(PIP_INSTALL) --editable .
	@touch $@

$(INSTALLED): pyproject.toml requirements.lock | $(BIN)/python
	$(PIP_INSTALL) --editable '.[dev]'
	@touch $@ $(VENV)/.installed

# All benchmarks, which rewrite docs/performance.md. For a trial: make bench ARGS='files --rounds 1'
.PHONY: bench
bench: $(INSTALLED)
	$(BIN)/python -m tests.benchmarks $(or $(ARGS),--publish)

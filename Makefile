# `make help` lists the targets. Rust, make and Python 3.10 or later are all that they need.

CARGO ?= cargo
PYTHON ?= python3

# Where the local cluster's programs are installed. Checkouts can share one folder.
E2E_TOOLS ?= .tools
export E2E_TOOLS := $(abspath $(E2E_TOOLS))

# Named for their inputs' content, so that a fresh checkout reinstalls nothing.
stamp = $(E2E_TOOLS)/$(1)-$(firstword $(shell cat $(2) | cksum))
TOOLS_STAMP := $(call stamp,tools,scripts/install_tools.py scripts/requirements.txt)
LINTERS_STAMP := $(call stamp,linters,scripts/requirements.txt scripts/requirements-lint.txt)
VENV := $(E2E_TOOLS)/venv/bin

E2E_SUITES := $(patsubst e2e/tests/%/main.rs,%,$(wildcard e2e/tests/*/main.rs))
OTHER_SUITES := $(filter-out $(E2E_SUITES),$(notdir \
	$(patsubst %.rs,%,$(patsubst %/main.rs,%,$(wildcard */tests/*.rs */tests/*/main.rs examples/*/tests/*.rs)))))

SUITES ?= $(E2E_SUITES)
# Ends the name of each test that only the stand-in can serve.
STAND_IN_ONLY := on_an_older_kubevirt
SOAK_SECONDS ?= 1800
SOAK_SEED ?= $(shell date +%s)

.DEFAULT_GOAL := build
.PHONY: build programs check help tools test test-unit test-e2e test-kubevirt demo demo-pods cluster soak soak-rearranging soak-placement generate lint

build: ## Build everything (the default)
	$(CARGO) build --workspace

# All that the local cluster runs. With --workspace, it shares its dependencies with every other build.
programs:
	$(CARGO) build --workspace --bin descheduler --bin descheduler-operator --bin e2e

check: test lint licenses ## Run all that CI does, but for the checks on recorded data and in a browser

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

tools: $(TOOLS_STAMP) ## Install the local cluster's programs from conda-forge

test: test-unit test-e2e ## Run all tests

test-unit: ## Run the tests that need no cluster
	$(CARGO) test --workspace --lib --bins $(addprefix --test ,$(OTHER_SUITES))
	$(CARGO) test --workspace --doc

test-e2e: build tools ## Run the tests on the local cluster; SUITES="pods vms" picks some
	@failed=; for suite in $(SUITES); do $(CARGO) test --workspace --test $$suite || failed="$$failed $$suite"; done; \
	test -z "$$failed" || { echo "FAILED suites:$$failed"; exit 1; }

test-kubevirt: export E2E_KUBEVIRT_BIN = $(abspath $(KUBEVIRT_BIN))
test-kubevirt: export E2E_KUBEVIRT_INSTALL = $(abspath $(KUBEVIRT_INSTALL))
test-kubevirt: build tools ## Run the VM tests on KubeVirt's own programs, from KUBEVIRT_BIN and KUBEVIRT_INSTALL
	$(if $(and $(KUBEVIRT_BIN),$(KUBEVIRT_INSTALL)),,$(error Set KUBEVIRT_BIN and KUBEVIRT_INSTALL; see e2e/README.md))
	@$(CARGO) test --quiet --workspace --test vms -- --list $(STAND_IN_ONLY) \
		| sed -n 's/\(.*\): test$$/test \1 ... skipped, needs the stand-in/p'
	$(CARGO) test --workspace --test vms -- --skip $(STAND_IN_ONLY)
	$(CARGO) test --workspace --test placement a_burst

demo: programs tools ## Watch virtual machines being balanced, and then a drain, a failure and an update
	@$(CARGO) run --quiet --bin e2e -- demo

demo-pods: programs tools ## Watch ordinary pods being balanced on the local cluster
	@$(CARGO) run --quiet --bin e2e -- demo-pods

cluster: programs tools ## Start the local cluster and leave it up until Ctrl-C
	@$(CARGO) run --quiet --bin e2e -- cluster

soak: build tools ## Inject faults for SOAK_SECONDS, from SOAK_SEED
	@$(CARGO) run --quiet --bin e2e -- soak --seconds $(SOAK_SECONDS) --seed $(SOAK_SEED)

soak-rearranging: build tools ## The same, while hosts are emptied, drained and lost, and pending VMs are given room
	@$(CARGO) run --quiet --bin e2e -- soak --seconds $(SOAK_SECONDS) --seed $(SOAK_SEED) --rearranging

soak-placement: build tools ## Start VMs while the descheduler that places them is killed, frozen or not trusted
	@$(CARGO) run --quiet --bin e2e -- soak-placement --seconds $(SOAK_SECONDS) --seed $(SOAK_SEED)

generate: ## Rewrite the generated manifests from the Rust definitions
	$(CARGO) run --quiet --bin crd-gen

lint: $(LINTERS_STAMP) ## Check generated files, formatting, lints and types
	$(CARGO) run --quiet --bin crd-gen -- --check
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets -- -D warnings
	$(CARGO) clippy --package descheduler --no-default-features -- -D warnings
	$(VENV)/ruff format --check --no-cache --config scripts/ruff.toml .
	$(VENV)/ruff check --no-cache --config scripts/ruff.toml .
	$(VENV)/mypy --strict --cache-dir target/mypy $$(git ls-files '*.py')
	DENO_NO_UPDATE_CHECK=1 $(VENV)/deno lint --quiet $$(git ls-files '*.js')
	DENO_NO_UPDATE_CHECK=1 $(VENV)/deno check --quiet --no-remote --no-lock descheduler/templates/console/console.js

$(VENV)/pip:
	$(PYTHON) -m venv $(E2E_TOOLS)/venv

$(TOOLS_STAMP): | $(VENV)/pip
	$(VENV)/pip install --quiet -r scripts/requirements.txt
	$(VENV)/python scripts/install_tools.py $(E2E_TOOLS)/conda
	@touch $@

$(LINTERS_STAMP): | $(VENV)/pip
	$(VENV)/pip install --quiet -r scripts/requirements.txt -r scripts/requirements-lint.txt
	@touch $@

-include scripts/make/packaging.mk
-include scripts/make/bench.mk
-include scripts/make/fuzz.mk

# Holds this checkout to what was released. CONTRIBUTING.md explains both targets.

RELEASED_COMMIT := 767afbc
# The crates that others can depend on.
RELEASED_CRATES := descheduler descheduler-core descheduler-operator descheduler-runtime
# It must read the rustdoc JSON of our Rust version.
SEMVER_CHECKS_VERSION := 0.51.0

release_build := $(abspath $(or $(CARGO_TARGET_DIR),target))
RELEASED_TREE := $(release_build)/released-$(RELEASED_COMMIT)
RELEASED_BINARY ?= $(RELEASED_TREE)/target/debug/descheduler
SEMVER_CHECKS := $(E2E_TOOLS)/semver-checks-$(SEMVER_CHECKS_VERSION)/bin/cargo-semver-checks
COMPARE_FLAGS ?=

# The release shares our compiled dependencies, and keeps its own binaries and docs.
released_cargo = cd $(RELEASED_TREE) && CARGO_BUILD_BUILD_DIR=$(release_build) CARGO_TARGET_DIR=target $(CARGO)
document = doc --quiet --workspace --lib --no-deps --config 'build.rustdoc="$(abspath scripts/rustdoc-json)"'

.PHONY: check-api compare-release semver-checks

check-api: $(SEMVER_CHECKS) $(RELEASED_TREE)/documented ## Fail if the released Rust API is broken
	rm -f $(release_build)/doc/*.json
	$(CARGO) $(document)
	$(PYTHON) scripts/check_api.py $(SEMVER_CHECKS) $(RELEASED_TREE) $(release_build) $(RELEASED_CRATES)

compare-release: build $(RELEASED_BINARY) ## List where plans differ from the released binary's
	$(PYTHON) scripts/compare_release.py $(RELEASED_BINARY) $(release_build)/debug/descheduler $(COMPARE_FLAGS)

semver-checks: $(SEMVER_CHECKS)

# Its own debug profile optimises every dependency, which costs far more than it saves in one run.
$(SEMVER_CHECKS):
	$(CARGO) install --quiet --locked --debug cargo-semver-checks@$(SEMVER_CHECKS_VERSION) \
		--root $(abspath $(@D)/..) --target-dir $(release_build)/semver-checks \
		--config profile.dev.debug=false --config 'profile.dev.package."*".opt-level=0'

# Under the same version, cargo would take the released crates' artifacts for ours, and ours for theirs.
$(RELEASED_TREE)/unpacked:
	mkdir -p $(@D)
	git archive --output $(@D).tar $(RELEASED_COMMIT)
	tar -xf $(@D).tar -C $(@D)
	sed -i 's/^version = "\(.*\)"$$/version = "\1+$(RELEASED_COMMIT)"/' $(@D)/Cargo.toml
	@touch $@

$(RELEASED_TREE)/documented: $(RELEASED_TREE)/unpacked
	$(released_cargo) $(document)
	@touch $@

$(RELEASED_TREE)/target/debug/descheduler: $(RELEASED_TREE)/unpacked
	$(released_cargo) build --workspace --bin descheduler

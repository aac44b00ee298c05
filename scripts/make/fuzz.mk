# Coverage-guided fuzzing with libFuzzer, on stable Rust. It needs a C++ compiler.

FUZZ_TARGETS ?= quantity duration selector reply policy resource cluster status admission
FUZZ_SECONDS ?= 60

FUZZ_DIR = $(BUILD_DIR)/fuzzing
FUZZ_FLAGS := -C passes=sancov-module \
	$(addprefix -C llvm-args=-sanitizer-coverage-,level=4 inline-8bit-counters pc-table trace-compares)

.PHONY: fuzz

# With --target, the flags stay off build scripts and macros.
fuzz: ## Fuzz each of FUZZ_TARGETS for FUZZ_SECONDS
	RUSTFLAGS='$(FUZZ_FLAGS)' $(CARGO) build --package fuzz --features libfuzzer --profile fuzz --target $(TARGET)
	set -e; for target in $(FUZZ_TARGETS); do \
		mkdir -p $(FUZZ_DIR)/corpus/$$target; \
		FUZZ_TARGET=$$target $(BUILD_DIR)/$(TARGET)/fuzz/fuzz -max_total_time=$(FUZZ_SECONDS) -timeout=10 \
			-artifact_prefix=$(FUZZ_DIR)/$$target- $(FUZZ_DIR)/corpus/$$target $$(find descheduler-core/fuzz/seeds -name $$target); \
	done

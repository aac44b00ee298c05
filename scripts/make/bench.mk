# The benchmarks of docs/performance.md. They measure the binaries that go into the image.

# The folder with the traces, the balance benchmark and the cluster generator.
BENCH_DATA ?= ../shared
BENCH_SEEDS ?= 0 1 2
BENCH_NODES ?= 500 1000 5000
# The path of a Go descheduler to measure beside ours, and at which sizes.
GO_DESCHEDULER ?=
BENCH_PEER_NODES ?= 1000
# The path of an earlier release of ours to measure too, at every size.
EARLIER_DESCHEDULER ?=

bench_test = E2E_BIN_DIR=$(abspath $(BINARIES)) $(CARGO) test --workspace --test $(1) -- --ignored --nocapture bench_$(2)

.PHONY: bench bench-week bench-life bench-packing bench-room bench-roll bench-balance bench-plan bench-console bench-growth bench-scale bench-fleet bench-placement bench-operator

bench: bench-week bench-life bench-packing bench-room bench-roll bench-balance bench-plan bench-console bench-growth bench-scale bench-fleet bench-placement bench-operator ## Run every benchmark; GO_DESCHEDULER=PATH adds the Go one

bench-week: static
	$(PYTHON) scripts/check_week.py $(BENCH_DATA)/tools/week_bench.py $(BINARIES)/descheduler $(BENCH_SEEDS)

bench-life: static
	$(PYTHON) scripts/check_life.py $(BENCH_DATA)/tools/life_bench.py $(BINARIES)/descheduler $(BENCH_SEEDS)

bench-packing: static
	$(PYTHON) scripts/bench_packing.py $(BENCH_DATA)/tools/week_bench.py $(BINARIES)/descheduler $(BENCH_SEEDS)

bench-room: static
	$(PYTHON) scripts/check_room.py $(BENCH_DATA)/tools/room_bench.py $(BINARIES)/descheduler

bench-roll: static
	$(PYTHON) scripts/check_roll.py $(BENCH_DATA)/tools/roll_bench.py $(BINARIES)/descheduler $(BENCH_SEEDS)

bench-balance: static
	$(PYTHON) scripts/check_balance.py $(BENCH_DATA)/tools/balance_bench.py $(BINARIES)/descheduler $(BENCH_SEEDS)

bench-plan: static
	$(PYTHON) scripts/bench_plan.py $(BENCH_DATA) $(BINARIES)/descheduler

bench-console: static
	$(PYTHON) scripts/bench_console.py $(BINARIES)/descheduler

bench-growth: static
	$(PYTHON) scripts/bench_growth.py $(BINARIES)/descheduler

bench-scale: static tools
	BENCH_DATA=$(abspath $(BENCH_DATA)) BENCH_NODES='$(BENCH_NODES)' BENCH_PEER_NODES='$(BENCH_PEER_NODES)' \
		EARLIER_DESCHEDULER=$(abspath $(EARLIER_DESCHEDULER)) GO_DESCHEDULER=$(abspath $(GO_DESCHEDULER)) $(call bench_test,scale,cycles)

bench-fleet: static tools
	$(call bench_test,scale,fleet)

bench-placement: static tools
	$(CARGO) test --profile dist --package descheduler --lib -- --ignored --nocapture bench_placement
	$(call bench_test,placement,placement)

bench-operator: static tools
	$(call bench_test,operator)

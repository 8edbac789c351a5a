PREFIX ?= /usr/local
BUILD ?= build
CFLAGS ?= -O2 -g -flto=auto
CLANG ?= clang
# Debian 12 and 13 both have this version, and versions format differently.
CLANG_FORMAT ?= clang-format-19
CLANG_TIDY ?= clang-tidy-19
BPFTOOL ?= $(firstword $(shell command -v bpftool) /usr/sbin/bpftool)
# The page of `report --html` draws its charts with this, which the package node-d3 has.
D3 ?= /usr/share/nodejs/d3/dist/d3.min.js
VERSION := $(file <VERSION)

TRIPLET := $(if $(findstring aarch64,$(shell $(CC) -dumpmachine)),aarch64,x86_64)-linux-gnu
# Where `make arm64` finds the libraries.
ARM64_ROOT := $(abspath build/deps/guests/arm64)

PACKAGES := libbpf libelf libdw capstone libzstd zlib json-c libmicrohttpd libseccomp
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 $(WERROR)
SOURCE_FLAGS := -std=gnu11 -D_GNU_SOURCE -DHEAPWARDEN_VERSION='"$(VERSION)"' -DD3_SCRIPT='"$(D3)"' -Isrc -Iinclude -isystem $(BUILD) \
	$(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(PACKAGES) 2>/dev/null))
LIBRARIES := $(shell pkg-config --libs $(PACKAGES) 2>/dev/null) -liberty -ldl -pthread
BPF_FLAGS := -target bpf -D__TARGET_ARCH_$(if $(findstring aarch64,$(TRIPLET)),arm64,x86) -O2 -g -Wall -Wextra -Wno-unused-parameter $(WERROR) \
	-Iinclude -Ivmlinux -idirafter $(PKG_CONFIG_SYSROOT_DIR)/usr/include/$(TRIPLET)
# The builds that the tests use always have assertions.
ASSERTION_FLAGS := $(if $(ASSERTIONS),,-DNDEBUG)
# Optimizing would take longer than the tests that it speeds up.
SANITIZE := -O0 -g -fsanitize=address,undefined -fno-sanitize-recover=all

SOURCES := $(sort $(shell find src -name '*.c'))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
# What the live tests run: assertions are on, and a warning is an error.
CHECKED := $(BUILD)/checked
CHECKED_OBJECTS := $(SOURCES:%.c=$(CHECKED)/%.o)
# The same programs, for Linux 6.1 and later and for older kernels.
BPF_FLAGS_tracer := -mcpu=v3 -DOLD_KERNEL=0
BPF_FLAGS_old_tracer := -mcpu=v2 -DOLD_KERNEL=1
SKELETON := $(BUILD)/tracer.skel.h $(BUILD)/old_tracer.skel.h
# Unit tests need neither a kernel nor root, so they leave out what touches one.
UNIT_SOURCES := $(wildcard tests/unit/*.c) $(filter-out src/cli/% src/probe/% src/trace/% src/fleet/%,$(SOURCES)) \
	src/fleet/budget.c src/fleet/escalation_policy.c src/fleet/workloads.c src/probe/known_stacks.c src/probe/probe_lock.c \
	src/trace/hangs/stalls.c src/trace/processes/held_aborts.c
UNIT_OBJECTS := $(UNIT_SOURCES:%.c=$(BUILD)/sanitized/%.o)
FUZZERS := $(patsubst tests/%.c,$(BUILD)/%,$(wildcard tests/fuzz/*.c))
FUZZ_SOURCES := $(filter src/%,$(UNIT_SOURCES)) src/cli/options.c src/fleet/filter.c
FUZZ_OBJECTS := $(FUZZ_SOURCES:%.c=$(BUILD)/fuzz/%.o)
FUZZ_RUNS ?= 3000
LINT_JOBS ?= $(shell nproc)
TIDY_SOURCES := $(SOURCES) deploy/static.c $(wildcard tests/unit/*.c tests/fuzz/*.c tests/tools/*.c)
# How far the analyzer follows the paths of one function. Its own default of 225,000 takes ten times as long.
ANALYZER_NODES ?= 10000
# Live tests mostly wait, above all for the kernel to remove probes, which more processors would not speed up.
TEST_JOBS ?= 12
# An emulated machine keeps one processor busy.
GUEST_JOBS ?= $(shell nproc)
# Each real program keeps a processor busy, and its tracer a part of another.
REAL_JOBS ?= $(shell nproc)
# RHEL 7, 8 and 9 by their glibc, then Debian 11, 12, 13 and unstable.
HOSTS ?= 2.17 2.28 2.34 bullseye bookworm trixie sid musl
PYTEST = HEAPWARDEN=$(abspath $(CHECKED))/heapwarden /usr/bin/python3 -m pytest -q -rfEs -p no:cacheprovider
IN_PARALLEL = -n $(TEST_JOBS) --dist loadgroup
C_FILES := $(shell find bpf deploy examples include src tests vmlinux scripts -name '*.[ch]' -o -name '*.cc')
SHELL_FILES := .ci/run deploy/completion.bash $(wildcard deploy/debian/* tests/*/*.sh tests/real/workloads/*.sh) $(shell grep -rls '^.!/bin/\(ba\)\?sh' scripts)
PYTHON_SCRIPTS := $(shell grep -rls '^.!/usr/bin/python3' scripts)

.PHONY: all arm64 checked analyze test-guests test test-unit test-live test-stress test-hosts test-kernels test-planted test-modes test-page test-ml test-gpu test-real fuzz lint format bench bench-devices bench-holders bench-ranks bench-tasks test-holders bench-fleet test-fleet install deb static wheel test-pip clean
.DELETE_ON_ERROR:

all: $(BUILD)/heapwarden

# `make arm64 GOALS='deb static wheel'` makes those too.
arm64: $(if $(filter deb,$(GOALS)),all)
	scripts/setup arm64
	PATH=$(ARM64_ROOT)/cross:$$PATH PKG_CONFIG_SYSROOT_DIR=$(ARM64_ROOT) PKG_CONFIG_LIBDIR=$(ARM64_ROOT)/usr/lib/aarch64-linux-gnu/pkgconfig:$(ARM64_ROOT)/usr/share/pkgconfig \
		$(MAKE) CC=gcc BUILD=$(BUILD)/arm64 all $(GOALS)

$(BUILD)/heapwarden: $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBRARIES)

$(BUILD)/%.o: %.c | $(SKELETON)
	@mkdir -p $(@D)
	$(CC) $(SOURCE_FLAGS) $(WARNINGS) $(ASSERTION_FLAGS) $(CPPFLAGS) $(CFLAGS) -MD -MP -c -o $@ $<

checked: $(CHECKED)/heapwarden $(BUILD)/unknown-exports

$(CHECKED)/heapwarden: $(CHECKED_OBJECTS)
	$(CC) $(LDFLAGS) -o $@ $^ $(LIBRARIES)

$(CHECKED)/%.o: %.c | $(SKELETON)
	@mkdir -p $(@D)
	$(CC) $(SOURCE_FLAGS) $(WARNINGS) -Werror -O2 -g -MD -MP -c -o $@ $<

$(addsuffix src/output/page/html.o,$(BUILD)/ $(CHECKED)/ $(BUILD)/sanitized/ $(BUILD)/fuzz/): $(wildcard src/output/page/*.js src/output/page/*.css) $(D3)

NAMING_VERSION := $(shell grep -rl HEAPWARDEN_VERSION src)
$(foreach tree,$(BUILD) $(CHECKED),$(NAMING_VERSION:%.c=$(tree)/%.o)): VERSION

$(SKELETON:.skel.h=.bpf.o): $(BUILD)/%.bpf.o: $(wildcard bpf/*.[ch] bpf/*/*.h include/*.h include/*/*.h vmlinux/*)
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) $(BPF_FLAGS_$*) -c -o $@.full bpf/tracer.bpf.c
	$(BPFTOOL) gen object $@ $@.full

$(SKELETON): $(BUILD)/%.skel.h: $(BUILD)/%.bpf.o
	$(BPFTOOL) gen skeleton $< name $*_bpf >$@

$(BUILD)/sanitized/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(SOURCE_FLAGS) $(WARNINGS) $(SANITIZE) -MD -MP -c -o $@ $<

$(BUILD)/unit-tests: $(UNIT_OBJECTS)
	$(CC) $(SANITIZE) -o $@ $^ $(LIBRARIES) -lcmocka

# The fuzzer learns magic numbers from comparisons. These layers compare addresses instead, and so often that it took most of the time.
$(foreach layer,arch target examine,$(BUILD)/fuzz/src/$(layer)/%.o): COVERAGE_FLAGS := -fno-sanitize-coverage=trace-cmp

$(BUILD)/fuzz/%.o: %.c
	@mkdir -p $(@D)
	$(CLANG) $(SOURCE_FLAGS) $(SANITIZE) -fsanitize=fuzzer-no-link $(COVERAGE_FLAGS) -MD -MP -c -o $@ $<

$(FUZZERS): $(BUILD)/fuzz/%: $(BUILD)/fuzz/tests/fuzz/%.o $(FUZZ_OBJECTS)
	$(CLANG) $(SANITIZE) -fsanitize=fuzzer -o $@ $^ $(LIBRARIES)

fuzz: $(FUZZERS)
	scripts/fuzz $(BUILD)/fuzz $(FUZZ_RUNS)

test: test-unit fuzz test-live

test-unit: $(BUILD)/unit-tests
	$<

$(BUILD)/unknown-exports: $(CHECKED)/tests/tools/unknown_exports.o $(filter $(foreach layer,base arch model allocators binary target examine,$(CHECKED)/src/$(layer)/%),$(CHECKED_OBJECTS))
	$(CC) $(LDFLAGS) -o $@ $^ $(LIBRARIES)

test-live: checked
	$(PYTEST) $(IN_PARALLEL) tests/live --ignore tests/live/test_kernels.py $(PYTEST_FLAGS)

test-stress: checked
	STRESS_CYCLES=$(or $(STRESS_CYCLES),200) $(PYTEST) tests/live/test_harm.py -k random_moments $(PYTEST_FLAGS)

test-modes: checked
	ALL_CASES=1 $(PYTEST) $(IN_PARALLEL) tests/live/test_light.py tests/live/test_repeat.py tests/live/test_stuck_threads.py tests/live/test_tasks.py $(PYTEST_FLAGS)

test-page: checked
	scripts/setup page
	PAGE_BROWSERS='chromium firefox' $(PYTEST) tests/live/test_page.py $(PYTEST_FLAGS)

test-hosts: checked
	scripts/setup hosts $(HOSTS)
	HOSTS='$(HOSTS)' $(PYTEST) $(IN_PARALLEL) tests/live/test_hosts.py $(PYTEST_FLAGS)

test-guests: checked arm64
	scripts/setup guests
	$(PYTEST) -n $(GUEST_JOBS) --dist loadgroup tests/live/test_kernels.py $(PYTEST_FLAGS)

test-kernels: checked arm64
	scripts/setup kernels
	KERNELS='5.10 stock:none stock:full 6.12:none 6.12:full newest:full arm64' CASES_ON='5.10=* arm64=* stock=clean-* 6.12=clean-* newest=clean-*' \
		$(PYTEST) -n $(GUEST_JOBS) --dist loadgroup tests/live/test_kernels.py $(PYTEST_FLAGS)

test-fleet: all checked
	scripts/setup fleet
	PYTHONPATH=tests/live $(PYTEST) tests/fleet $(addprefix tests/live/test_,$(addsuffix .py,watch escalation fleet_growth sending recordings)) $(PYTEST_FLAGS)

test-pip: checked
	PIP_FROM_GIT=1 $(PYTEST) tests/live/test_packages.py -k git_url $(PYTEST_FLAGS)

test-planted: all
	scripts/planted/score $(BUILD)/heapwarden glibc musl mimalloc --seed 2500000 --count 300
	scripts/planted/score $(BUILD)/heapwarden tcmalloc --seed 2500000 --count 1000
	scripts/planted/score $(BUILD)/heapwarden jemalloc --seed 2900000 --count 150
	scripts/planted/score-spare $(BUILD)/heapwarden glibc musl tcmalloc jemalloc mimalloc --seed 500000 --count 200

test-holders: checked
	HOLDER_SEEDS=3 $(PYTEST) -rP tests/live/test_holders.py -k planted $(PYTEST_FLAGS)

test-ml: checked
	scripts/setup ml
	$(PYTEST) tests/ml $(PYTEST_FLAGS)

# This builds and installs nothing, so that it can run on a borrowed host.
STATIC ?= $(BUILD)/heapwarden-static
GPU_PYTHON ?= python3
test-gpu:
	$(GPU_PYTHON) -B tests/gpu/check.py $(STATIC) $(GPU_PYTHON) $(GPU_CHECKS)

test-real: checked
	scripts/setup real
	$(PYTEST) -n $(REAL_JOBS) tests/real $(PYTEST_FLAGS)

# $(call tidy,CHECKS,FLAGS) runs clang-tidy on the C files and on both builds of the BPF programs.
define tidy
	printf '%s\n' $(TIDY_SOURCES) | xargs -P $(LINT_JOBS) -I{} $(CLANG_TIDY) --quiet --checks='$(1)' {} -- $(SOURCE_FLAGS) $(2) -fno-caret-diagnostics
	for flags in '$(BPF_FLAGS_tracer)' '$(BPF_FLAGS_old_tracer)'; do \
		$(CLANG_TIDY) --quiet --checks='$(1),-misc-unused-parameters' bpf/tracer.bpf.c -- $(BPF_FLAGS) $$flags $(2) -fno-caret-diagnostics || exit; done
endef

analyze: $(SKELETON)
	$(call tidy,,-Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_NODES))

lint: checked
	$(CLANG_FORMAT) --dry-run --Werror $(C_FILES)
	$(call tidy,-clang-analyzer-*)
	scripts/check-layers
	shellcheck $(SHELL_FILES)
	/usr/bin/python3 -m flake8 examples python setup.py tests $(PYTHON_SCRIPTS)
	/usr/bin/python3 -m mypy --strict --scripts-are-modules --cache-dir $(BUILD)/mypy $(PYTHON_SCRIPTS) $(wildcard examples/*.py)
	/usr/bin/python3 -m mypy --strict --cache-dir $(BUILD)/mypy python setup.py
	BPFTOOL=$(BPFTOOL) scripts/check-vmlinux

format:
	$(CLANG_FORMAT) -i $(C_FILES)

bench: all
	scripts/bench/run $(BUILD)/heapwarden $(BENCH_FLAGS)

bench-devices: all
	scripts/setup ml
	scripts/bench/devices $(BUILD)/heapwarden

bench-ranks: all
	scripts/bench/ranks $(BUILD)/heapwarden

bench-tasks: all
	scripts/bench/tasks $(BUILD)/heapwarden

bench-holders: all
	scripts/bench/holders $(BUILD)/heapwarden

bench-fleet: all
	scripts/bench/fleet $(BUILD)/heapwarden $(MINUTES)

install: all
	install -D -m 755 $(BUILD)/heapwarden $(DESTDIR)$(PREFIX)/bin/heapwarden
	install -D -m 644 docs/heapwarden.1 $(DESTDIR)$(PREFIX)/share/man/man1/heapwarden.1
	install -D -m 644 deploy/completion.bash $(DESTDIR)$(PREFIX)/share/bash-completion/completions/heapwarden
	install -D -m 644 deploy/completion.zsh $(DESTDIR)$(PREFIX)/share/zsh/site-functions/_heapwarden
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/heapwarden/allocators deploy/allocators/*
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/doc/heapwarden README.md CHANGELOG.md CONTRIBUTING.md SECURITY.md LICENSE
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/doc/heapwarden/docs docs/*.md docs/*.png

deb: all
	scripts/make-deb $(BUILD) $(VERSION)

static: $(BUILD)/heapwarden-static

$(BUILD)/heapwarden-static: $(OBJECTS) deploy/static.c scripts/link-static
	scripts/link-static $@ '$(CC)' $(CFLAGS) $(LDFLAGS) $(OBJECTS)

wheel: $(BUILD)/heapwarden-static
	HEAPWARDEN_WHEEL_PROGRAM=$< HEAPWARDEN_WHEEL_MACHINE=$(TRIPLET:-linux-gnu=) \
		/usr/bin/python3 -m pip wheel --quiet --no-index --no-build-isolation --wheel-dir $(BUILD) .

clean:
	rm -rf $(BUILD)

-include $(OBJECTS:.o=.d) $(CHECKED_OBJECTS:.o=.d) $(UNIT_OBJECTS:.o=.d) $(FUZZ_OBJECTS:.o=.d) \
	$(wildcard $(CHECKED)/tests/tools/*.d $(BUILD)/fuzz/tests/fuzz/*.d)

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
VERSION := 0.1.0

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
# The tests set ASSERTIONS=1. Sanitized builds always have them.
ASSERTION_FLAGS := $(if $(ASSERTIONS),,-DNDEBUG)
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all

SOURCES := $(sort $(shell find src -name '*.c'))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
# The same programs, for Linux 6.1 and later and for older kernels.
BPF_FLAGS_tracer := -mcpu=v3 -DOLD_KERNEL=0
BPF_FLAGS_old_tracer := -mcpu=v2 -DOLD_KERNEL=1
SKELETON := $(BUILD)/tracer.skel.h $(BUILD)/old_tracer.skel.h
# Unit tests need neither a kernel nor root, so they leave out what touches one.
UNIT_SOURCES := $(wildcard tests/unit/*.c) $(filter-out src/cli/% src/probe/% src/trace/% src/fleet/%,$(SOURCES)) \
	src/fleet/budget.c src/fleet/script_name.c src/fleet/workloads.c src/probe/known_stacks.c
UNIT_OBJECTS := $(UNIT_SOURCES:%.c=$(BUILD)/sanitized/%.o)
FUZZERS := $(patsubst tests/%.c,$(BUILD)/%,$(wildcard tests/fuzz/*.c))
FUZZ_SOURCES := $(filter src/%,$(UNIT_SOURCES)) src/cli/options.c src/fleet/filter.c
FUZZ_OBJECTS := $(FUZZ_SOURCES:%.c=$(BUILD)/fuzz/%.o)
FUZZ_RUNS ?= 3000
LINT_JOBS ?= $(shell nproc)
# RHEL 7, 8 and 9 by their glibc, then Debian 11, 12, 13 and unstable.
HOSTS ?= 2.17 2.28 2.34 bullseye bookworm trixie sid musl
PYTEST = HEAPWARDEN=$(abspath $(BUILD))/heapwarden /usr/bin/python3 -m pytest -q -rs -p no:cacheprovider
C_FILES := $(shell find bpf deploy examples include src tests vmlinux scripts -name '*.[ch]' -o -name '*.cc')
SHELL_FILES := .ci/run deploy/completion.bash $(wildcard deploy/debian/* tests/*/*.sh) $(shell grep -rls '^.!/bin/\(ba\)\?sh' scripts)
PYTHON_SCRIPTS := $(shell grep -rls '^.!/usr/bin/python3' scripts)

.PHONY: all arm64 test test-unit test-live test-stress test-hosts test-kernels test-planted test-ml fuzz lint format bench bench-fleet test-fleet install deb static clean
.DELETE_ON_ERROR:

all: $(BUILD)/heapwarden

# `make arm64 GOALS='deb static'` makes those too.
arm64: $(if $(filter deb,$(GOALS)),all)
	scripts/setup arm64
	PATH=$(ARM64_ROOT)/cross:$$PATH PKG_CONFIG_SYSROOT_DIR=$(ARM64_ROOT) PKG_CONFIG_LIBDIR=$(ARM64_ROOT)/usr/lib/aarch64-linux-gnu/pkgconfig:$(ARM64_ROOT)/usr/share/pkgconfig \
		$(MAKE) CC=gcc BUILD=$(BUILD)/arm64 all $(GOALS)

$(BUILD)/heapwarden: $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBRARIES)

$(BUILD)/%.o: %.c | $(SKELETON)
	@mkdir -p $(@D)
	$(CC) $(SOURCE_FLAGS) $(WARNINGS) $(ASSERTION_FLAGS) $(CPPFLAGS) $(CFLAGS) -MD -MP -c -o $@ $<

$(addsuffix src/output/html.o,$(BUILD)/ $(BUILD)/sanitized/ $(BUILD)/fuzz/): $(wildcard src/output/page/*) $(D3)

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

$(BUILD)/fuzz/%.o: %.c
	@mkdir -p $(@D)
	$(CLANG) $(SOURCE_FLAGS) $(SANITIZE) -fsanitize=fuzzer-no-link -MD -MP -c -o $@ $<

$(FUZZERS): $(BUILD)/fuzz/%: $(BUILD)/fuzz/tests/fuzz/%.o $(FUZZ_OBJECTS)
	$(CLANG) $(SANITIZE) -fsanitize=fuzzer -o $@ $^ $(LIBRARIES)

fuzz: $(FUZZERS)
	scripts/fuzz $(BUILD)/fuzz $(FUZZ_RUNS)

test: test-unit fuzz test-live

test-unit: $(BUILD)/unit-tests
	$<

$(BUILD)/unknown-exports: $(BUILD)/tests/tools/unknown_exports.o $(filter $(foreach layer,base arch binary model,$(BUILD)/src/$(layer)/%),$(OBJECTS))
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBRARIES)

test-live: all $(BUILD)/unknown-exports
	$(PYTEST) tests/live $(PYTEST_FLAGS)

test-stress: all
	STRESS_CYCLES=$(or $(STRESS_CYCLES),200) $(PYTEST) tests/live/test_harm.py -k random_moments $(PYTEST_FLAGS)

test-hosts: all $(BUILD)/unknown-exports
	scripts/setup hosts $(HOSTS)
	HOSTS='$(HOSTS)' $(PYTEST) tests/live/test_hosts.py $(PYTEST_FLAGS)

test-kernels: all arm64
	scripts/setup kernels
	KERNELS='5.10 stock:none stock:full 6.12:none 6.12:full newest:full arm64' CASES_ON='5.10=* arm64=* stock=clean-* 6.12=clean-* newest=clean-*' \
		$(PYTEST) tests/live/test_kernels.py $(PYTEST_FLAGS)

test-fleet: all
	scripts/setup fleet
	PYTHONPATH=tests/live $(PYTEST) tests/fleet $(addprefix tests/live/test_,$(addsuffix .py,watch escalation fleet_growth sending recordings)) $(PYTEST_FLAGS)

test-planted: all
	scripts/planted/score $(BUILD)/heapwarden glibc --seed 200000 --peers 200
	scripts/planted/score $(BUILD)/heapwarden tcmalloc mimalloc musl --seed 200000 --peers 30 --count 300
	scripts/planted/score $(BUILD)/heapwarden jemalloc --seed 200000 --peers 30 --count 50

test-ml: all
	scripts/setup ml
	$(PYTEST) tests/ml $(PYTEST_FLAGS)

lint: $(SKELETON)
	$(CLANG_FORMAT) --dry-run --Werror $(C_FILES)
	$(MAKE) BUILD=$(BUILD)/strict CFLAGS=-O2 WERROR=-Werror all $(BUILD)/strict/unit-tests
	printf '%s\n' $(SOURCES) deploy/static.c $(wildcard tests/unit/*.c tests/fuzz/*.c tests/tools/*.c) | \
		xargs -P $(LINT_JOBS) -I{} $(CLANG_TIDY) --quiet {} -- $(SOURCE_FLAGS) -fno-caret-diagnostics
	for flags in '$(BPF_FLAGS_tracer)' '$(BPF_FLAGS_old_tracer)'; do \
		$(CLANG_TIDY) --quiet --checks=-misc-unused-parameters bpf/tracer.bpf.c -- $(BPF_FLAGS) $$flags -fno-caret-diagnostics || exit; done
	scripts/check-layers
	shellcheck $(SHELL_FILES)
	/usr/bin/python3 -m flake8 examples tests $(PYTHON_SCRIPTS)
	/usr/bin/python3 -m mypy --strict --scripts-are-modules --cache-dir $(BUILD)/mypy $(PYTHON_SCRIPTS) $(wildcard examples/*.py)
	BPFTOOL=$(BPFTOOL) scripts/check-vmlinux

format:
	$(CLANG_FORMAT) -i $(C_FILES)

bench: all
	scripts/bench/run $(BUILD)/heapwarden $(BENCH_FLAGS)

bench-fleet: all
	scripts/bench/fleet $(BUILD)/heapwarden $(MINUTES)

install: all
	install -D -m 755 $(BUILD)/heapwarden $(DESTDIR)$(PREFIX)/bin/heapwarden
	install -D -m 644 docs/heapwarden.1 $(DESTDIR)$(PREFIX)/share/man/man1/heapwarden.1
	install -D -m 644 deploy/completion.bash $(DESTDIR)$(PREFIX)/share/bash-completion/completions/heapwarden
	install -D -m 644 deploy/completion.zsh $(DESTDIR)$(PREFIX)/share/zsh/site-functions/_heapwarden
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/heapwarden/allocators deploy/allocators/*
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/doc/heapwarden README.md LICENSE
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/doc/heapwarden/docs docs/*.md docs/*.png

deb: all
	scripts/make-deb $(BUILD) $(VERSION)

static: $(BUILD)/heapwarden-static

$(BUILD)/heapwarden-static: $(OBJECTS) deploy/static.c scripts/link-static
	scripts/link-static $@ $(CC) $(CFLAGS) $(LDFLAGS) $(OBJECTS)

clean:
	rm -rf $(BUILD)

-include $(OBJECTS:.o=.d) $(UNIT_OBJECTS:.o=.d) $(FUZZ_OBJECTS:.o=.d)

"""The options of each allocator that change what it writes into its heap, and a seeded choice among them."""

import random

from harness import installed_library

LIBRARIES = {"glibc": None, "tcmalloc": "libtcmalloc_minimal.so", "jemalloc": "libjemalloc.so", "mimalloc": "libmimalloc.so"}
# The flags and the compiler with which resizing.c uses that allocator's own functions.
OWN_INTERFACES = {
    "glibc": ("-DINTERFACE=libc", None),
    "musl": ("-DINTERFACE=libc", "musl-gcc"),
    "tcmalloc": ("-DINTERFACE=tcmalloc -ltcmalloc_minimal", None),
    "jemalloc": ("-DINTERFACE=jemalloc -ljemalloc", None),
    "mimalloc": ("-DINTERFACE=mimalloc -lmimalloc", None),
}

GLIBC_TUNABLES = {
    "tcache_count": [0, 1, 40, 1000, 65535], "tcache_max": [64, 512], "tcache_unsorted_limit": [1, 20], "mxfast": [0, 64, 160],
    "arena_max": [1, 2, 64], "mmap_threshold": [16384, 32 << 20], "mmap_max": [0], "trim_threshold": [0, 1 << 30],
    "top_pad": [0, 8 << 20], "hugetlb": [1, 2],
}
GPERFTOOLS_VARIABLES = {
    "AGGRESSIVE_DECOMMIT": [1], "RELEASE_RATE": [0, 10], "MAX_TOTAL_THREAD_CACHE_BYTES": [1 << 19, 1 << 30],
    "TRANSFER_NUM_OBJ": [2, 128], "SKIP_SBRK": [1], "DISABLE_MEMORY_RELEASE": [1],
}
JEMALLOC_OPTIONS = {
    "junk": ["true", "alloc", "free"], "zero": ["true"], "tcache": ["false"], "tcache_max": [1024, 65536], "narenas": [1, 3],
    "dirty_decay_ms": [0, 10, -1], "muzzy_decay_ms": [0, 100], "background_thread": ["true"], "retain": ["false"],
    "dss": ["primary"], "thp": ["always", "never"], "metadata_thp": ["auto"],
    "oversize_threshold": [0, 65536],
}
JEMALLOC_PROFILER = ["prof:true", "prof:true,lg_prof_sample:14", "prof:true,prof_accum:true,lg_prof_sample:16"]
# Each version ignores the options of the others.
MIMALLOC_VARIABLES = {
    "EAGER_COMMIT": [0], "EAGER_COMMIT_DELAY": [0, 4], "PAGE_RESET": [1], "DECOMMIT_DELAY": [0, 1000], "PURGE_DELAY": [0, -1],
    "PURGE_DECOMMITS": [0], "ABANDONED_PAGE_DECOMMIT": [1], "ABANDONED_PAGE_PURGE": [1], "ARENA_EAGER_COMMIT": [0, 1],
    "RESERVE_OS_MEMORY": ["256MiB"], "MAX_SEGMENT_RECLAIM": [0, 100],
}


def some_of(table, chance):
    """About a third of the table's options, each with one of its values."""
    return {name: chance.choice(values) for name, values in table.items() if chance.random() < 1 / 3}


def glibc_options(chance):
    tunables = ":".join(f"glibc.malloc.{name}={value}" for name, value in some_of(GLIBC_TUNABLES, chance).items())
    return {"GLIBC_TUNABLES": tunables, **some_of({"MALLOC_PERTURB_": [1, 165, 255]}, chance)}


def tcmalloc_options(chance):
    return {f"TCMALLOC_{name}": value for name, value in some_of(GPERFTOOLS_VARIABLES, chance).items()}


def jemalloc_conf(chance):
    return ",".join(f"{name}:{value}" for name, value in some_of(JEMALLOC_OPTIONS, chance).items())


def jemalloc_options(chance):
    profiler = chance.choice(JEMALLOC_PROFILER) if chance.random() < 1 / 3 else ""
    return {"MALLOC_CONF": ",".join(filter(None, [jemalloc_conf(chance), profiler]))}


def mimalloc_options(chance):
    return {f"MIMALLOC_{name}": value for name, value in some_of(MIMALLOC_VARIABLES, chance).items()}


OPTIONS = {"glibc": glibc_options, "tcmalloc": tcmalloc_options, "jemalloc": jemalloc_options, "mimalloc": mimalloc_options,
           "musl": lambda chance: {}}


def chance_for(seed, name):
    """Each test draws from a sequence of its own, so it makes the same choices when it runs alone."""
    return random.Random(f"{seed} {name}")


def preload(allocator):
    return {"LD_PRELOAD": installed_library(LIBRARIES[allocator])} if LIBRARIES[allocator] else {}

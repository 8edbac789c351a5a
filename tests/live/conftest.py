import functools
import os
import tempfile
from pathlib import Path

import pytest

from harness import Lab, compile_program, wait_until

# Under sudo, `run` would start each target as the user who called it.
for name in ("SUDO_USER", "SUDO_UID", "SUDO_GID"):
    os.environ.pop(name, None)
os.environ.pop("DEBUGINFOD_URLS", None)


def names(allocate, resize, release):
    return f"-DALLOCATE={allocate} -DRESIZE={resize} -DRELEASE={release}"


STANDARD = names("malloc", "realloc", "free")
# Compiler and flags. Where libc comes first, malloc stays glibc's.
ALLOCATORS = {
    "glibc": ("gcc", STANDARD),
    "glibc-static": ("gcc", f"{STANDARD} -static"),
    "musl": ("musl-gcc", STANDARD),
    "musl-static": ("musl-gcc", f"{STANDARD} -static"),
    "tcmalloc": ("gcc", names("tc_malloc", "tc_realloc", "tc_free") + " -Wl,--no-as-needed -lc -ltcmalloc_minimal"),
    "tcmalloc-static": ("gcc", f"{STANDARD} -l:libtcmalloc_minimal.a -lstdc++ -lm"),
    "jemalloc": ("gcc", f"{STANDARD} -ljemalloc"),
    "jemalloc-static": ("gcc", f"{STANDARD} -l:libjemalloc_pic.a -lm"),
    "mimalloc": ("gcc", names("mi_malloc", "mi_realloc", "mi_free") + " -Wl,--no-as-needed -lc -lmimalloc"),
    "tbb": ("gcc", names("scalable_malloc", "scalable_realloc", "scalable_free") + " -ltbbmalloc"),
}


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    lab.close()


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    @functools.cache
    def build(source, flags="", compiler=None):
        return compile_program(tmp_path_factory.mktemp("build") / Path(source).stem, source, flags, compiler)
    return build


@pytest.fixture(scope="session")
def heap_bugs(build):
    return lambda allocator="glibc": build("heap_bugs.c", ALLOCATORS[allocator][1], ALLOCATORS[allocator][0])


@pytest.fixture(scope="session")
def busy(build):
    return build("busy.cc")


@pytest.fixture(scope="session")
def hangs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hangs")
    for name in ("plugin", "pool"):
        compile_program(directory / f"lib{name}.so", f"{name}.c", "-shared -fPIC")
    return compile_program(directory / "hangs", "hangs.cc", f"-rdynamic -L{directory} -lpool -Wl,-rpath,{directory}")


@pytest.fixture
def new_cgroup(lab):
    """Makes cgroups of the test's own. `enter` is a command prefix that joins one."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    made = []

    def make():
        made.append(Path(tempfile.mkdtemp(prefix="heapwarden-test-", dir=next(m[1] for m in mounts if m[2] == "cgroup2"))))
        return made[-1], ["sh", "-c", f'echo $$ >{made[-1]}/cgroup.procs && exec "$@"', "sh"]

    yield make
    lab.close()
    for path in made:
        wait_until(lambda: "populated 0" in (path / "cgroup.events").read_text(), "the cgroup to empty")
        for directory, _, _ in os.walk(path, topdown=False):
            os.rmdir(directory)

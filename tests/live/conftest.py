import os
import random
import tempfile
from pathlib import Path

import pytest

from agents import start_agent
from cgroups import limited_cgroup
from harness import Lab, compile_program, shared_program, wait_until
from repeats import pytest_sessionfinish, pytest_terminal_summary  # noqa: F401
from scheduling import pytest_collection_modifyitems, pytest_configure, pytest_runtest_protocol  # noqa: F401
from sharing import built_once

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


@pytest.fixture(autouse=True)
def layout(request, monkeypatch):
    """Shifts the targets' stacks and heaps by LAYOUT_SEED. Shells and interpreters copy the environment to the heap."""
    if "LAYOUT_SEED" not in os.environ:
        return
    generator = random.Random(os.environ["LAYOUT_SEED"] + request.node.name)
    for number in range(generator.randrange(30)):
        monkeypatch.setenv(f"PADDING_{number}", "x" * generator.randrange(1 << generator.randrange(11)))


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    lab.close()


@pytest.fixture
def open_directory(lab):
    """Other users cannot reach pytest's own."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o777)
        yield Path(directory)
        lab.close()


@pytest.fixture(scope="session")
def build():
    return shared_program


@pytest.fixture(scope="session")
def heap_bugs(build):
    return lambda allocator="glibc": build("heap_bugs.c", ALLOCATORS[allocator][1], ALLOCATORS[allocator][0])


@pytest.fixture(scope="session")
def busy(build):
    return build("busy.cc")


@pytest.fixture(scope="session")
def hangs():
    def build_with_libraries(directory):
        for name in ("plugin", "pool"):
            compile_program(directory / f"lib{name}.so", f"{name}.c", "-shared -fPIC")
        compile_program(directory / "hangs", "hangs.cc", f"-rdynamic -L{directory} -lpool -Wl,-rpath,{directory}")
    return built_once("hangs", build_with_libraries) / "hangs"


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


@pytest.fixture
def small_cgroup(lab):
    """A prefix for a command, which then has 128 MiB."""
    yield from limited_cgroup(lab, 128 << 20)


@pytest.fixture
def watch(lab, new_cgroup):
    """Starts an agent. What it launches is `within` a small_cgroup too, if one is given. `prefix` goes before the agent's own command."""
    def start(*options, within=None, env=None, prefix=()):
        cgroup, enter = new_cgroup()
        if within:
            cgroup, enter = (cgroup, enter + within[1]) if within[2] else within[:2]
        return start_agent(lab, cgroup, enter, *options, env=env, prefix=prefix)
    return start

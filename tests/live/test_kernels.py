"""The tool on Debian's kernels and on arm64, in qemu. Only there may it run on the whole system."""

import fnmatch
import os
import re
import shlex
import shutil
import subprocess

import pytest

from conftest import ALLOCATORS
from harness import TESTS, TOOL, Report, compile_program, passes_through
from machines import Machine
from test_cases import BRIEF_GROWTH, CASES, build_case
from test_memory import largest_growth

KINDS = ["double-free", "invalid-free", "allocator-mismatch", "heap-corruption", "use-after-free", "crash", "api-mismatch", "leak",
         "fork-in-init", "fork-crash", "cuda-after-fork", "deadlock", "out-of-memory"]
STAND_INS = TESTS / "cases/clean-cuda-version-before-fork"
EXPECTED = {**{kind: {kind} for kind in KINDS}, "after-a-fault": {"heap-corruption"}, "threads": set(), "growth": set(),
            "seccomp": {"double-free"}, "attach-all": {"fork-deadlock"},
            "watch": {"allocator-abort"}, "any-host": {"double-free"}, "prepared-host": {"double-free"}}
SLICE = "5.10=heap-late-tcmalloc,heap-overflow-into-free-chunk,clean-thread-handoff " \
        "arm64=clean-guard-exact-writes,uaf-write-unnoticed,hang-python-lock-across-fork"
# In the order in which they must be built.
PROGRAMS = {"libplugin.so": ("plugin.c", "-shared -fPIC"), "libpool.so": ("pool.c", "-shared -fPIC"),
            "hangs": ("hangs.cc", "-rdynamic -L{directory} -lpool -Wl,-rpath,$ORIGIN"),
            "glibc": ("heap_bugs.c", ALLOCATORS["glibc"][1]), "tcmalloc": ("heap_bugs.c", ALLOCATORS["tcmalloc"][1]),
            "api_bugs": ("api_bugs.cc", ""), "crashes": ("crashes.c", ""), "busy": ("busy.cc", ""), "growing": ("growing.c", ""),
            "cuda_user": ("cuda_user.c", f"{STAND_INS}/runtime.c {STAND_INS}/driver.c -DcudaGetDevice=cudaGetDeviceCount")}


def is_kernel_sound(console):
    return not re.search("BUG|Oops|general protection fault|Call [Tt]race", console)


@pytest.fixture
def machine(request, tmp_path, monkeypatch):
    machine = Machine(request.param, tmp_path)
    monkeypatch.setenv("PATH", machine.build_path)
    return machine


@pytest.mark.parametrize("machine", os.environ.get("KERNELS", "stock:full").split(), indirect=True)
def test_every_kind(machine):
    directory = machine.directory / "programs"
    directory.mkdir()
    for name, (source, flags) in PROGRAMS.items():
        compile_program(directory / name, source, flags.format(directory=directory))
    console = machine.run(f"PATH=/tools {TESTS}/programs/every_kind.sh", timeout=1800)
    parts = re.split(r"^step (\S+)\n", (machine.directory / "reports").read_text(), flags=re.MULTILINE)
    reports = dict(zip(parts[1::2], map(Report, parts[2::2])))
    assert {name: set(report.kinds) for name, report in reports.items()} == EXPECTED, console[-3000:]
    assert passes_through(reports["double-free"].findings[0]["alloc_stack"], "make", "twice", "main")
    assert passes_through(largest_growth(reports["growth"])["stack"], "keep_blocks", "main")
    assert reports["out-of-memory"].findings[0]["limit"] == 32 << 20
    for name in ("any-host", "prepared-host"):
        assert ["cannot pause" in text for text in reports[name].summary["blind_spots"]] == [True] * (not machine.can_pause)
    assert reports["threads"].summary["events"] > 1000 and is_kernel_sound(console)


@pytest.mark.parametrize("machine,patterns", [item.split("=") for item in os.environ.get("CASES_ON", SLICE).split()],
                         indirect=["machine"])
def test_cases(machine, patterns):
    """CASES_ON is a list such as `5.10=clean-*,heap-late-tcmalloc arm64=*`."""
    names = [name for name in CASES if name not in BRIEF_GROWTH and any(fnmatch.fnmatch(name, pattern) for pattern in patterns.split(","))]
    for name in names:
        build_case(name, machine.directory / "built" / name)
    command = f"python3 -B -m pytest -v --tb=short -p no:cacheprovider {TESTS}/live/test_cases.py -k {shlex.quote(' or '.join(names))}"
    console = machine.run(f"BUILT_CASES=$PWD/built {command} >output 2>&1; echo $? >status", timeout=7200)
    shutil.rmtree(machine.directory / "built")
    assert (machine.directory / "status").read_text() == "0\n", (machine.directory / "output").read_text()[-6000:]
    assert is_kernel_sound(console)


@pytest.mark.parametrize("machine", ["5.10", "6.12"], indirect=True)
def test_probes_are_removed_only_once_nobody_uses_them(machine):
    """Linux 5.10 would free them all the same, and then crash. 6.12 has the verifier that is hardest to please."""
    console = machine.run(f"PATH=/tools {TESTS}/programs/two_tracers.sh", timeout=600)
    listings = {path.name: path.read_text() for path in (machine.directory / "listings").iterdir()}
    assert listings["alone"].count("\n") > 10 and is_kernel_sound(console), console[-3000:]
    assert listings == {**dict.fromkeys(("alone", "beside-another", "without-its-helper"), listings["alone"]), "after-its-death": ""}


def check_foreign_files(reports):
    crash, hang, recording = (Report(reports[name]) for name in ("crash", "hang", "recording"))
    assert crash.only("crash")["region"] == "null" and passes_through(crash.findings[0]["stack"], "null_read", "main")
    assert all(any(passes_through(thread["stack"], name) for thread in hang.only("deadlock")["blocked"]) for name in ("debit", "credit"))
    assert passes_through(recording.only("double-free")["alloc_stack"], "make", "twice", "main")


def test_files_from_one_processor_open_on_the_other(tmp_path, monkeypatch):
    """Each side has a directory with its files, which is their root too."""
    sides = {name: Machine(name, tmp_path) for name in ("arm64", "stock")}
    for name, machine in sides.items():
        monkeypatch.setenv("PATH", machine.build_path)
        programs = tmp_path / name / "tmp"
        programs.mkdir(parents=True)
        for program, (source, flags) in {**{key: PROGRAMS[key] for key in ("crashes", "glibc")}, "hang": ("../cases/hang-two-mutexes/main.c", "")}.items():
            compile_program(programs / program, source, flags)
        libraries, = (machine.root / "usr/lib").glob("aarch64-linux-gnu" if machine.is_arm64 else "x86_64-linux-gnu")
        shutil.copytree(libraries, tmp_path / name / libraries.relative_to(machine.root),
                        ignore=lambda _, names: [name for name in names if not name.startswith(("libc.so.6", "ld-linux"))])

    def make(name):
        return f"cp {name}/tmp/* /tmp; ulimit -c unlimited; /tmp/crashes null_read </dev/null; mv core {name}/crash; " \
               f"/tmp/hang </dev/null & sleep 5; kill -TRAP $!; wait; mv core {name}/hang; " \
               f"$HEAPWARDEN run --record {name}/recording -- /tmp/glibc twice </dev/null; "

    def read(name):
        return "".join(f"$HEAPWARDEN inspect --json {name}/{core}.json --sysroot {name} --core {name}/{core}; " for core in ("crash", "hang")) + \
            f"$HEAPWARDEN report --json {name}/recording.json {name}/recording"

    sides["stock"].run(make("stock"), timeout=600)
    sides["arm64"].run(make("arm64") + read("stock"), timeout=600)
    subprocess.run(read("arm64"), shell=True, cwd=tmp_path, env={**os.environ, "HEAPWARDEN": TOOL})
    for name in sides:
        check_foreign_files({path.stem: path.read_text() for path in (tmp_path / name).glob("*.json")})

"""The recordings that the tests of the page share. Each is made once, for all tests and browsers."""

import contextlib
import json
import shutil
import subprocess

from harness import PYTHON, ROOT, TESTS, Lab, let_run, shared_program, tool
from sharing import built_once
from test_cases import build_case
from test_jobs import QUICKLY, start_host

PROGRAMS = TESTS / "programs/page"
HOSTILE = "</script><img src:x onerror:alert(1)><!--"
RECORD = ["--record", "trace.hw"]


def shared(make):
    """`make(lab)` writes trace.hw. The result is a function that returns its path."""
    def build(directory):
        with contextlib.closing(Lab(directory)) as lab:
            make(lab)
    return lambda: built_once(("page", make.__name__), build) / "trace.hw"


def record_command(lab, command, *arguments, name="trace.hw"):
    assert tool(command, "--record", lab.directory / name, *arguments).returncode < 2


def start_stuck(lab, *argv):
    target = lab.start(*argv)
    target.send_line()
    let_run(target.pid, 0.7)
    return target


@shared
def phases(lab):
    lab.trace("run", [PYTHON, PROGRAMS / "phases.py"], RECORD)


@shared
def lines(lab):
    lab.trace("run", [PYTHON, "-B", PROGRAMS / "lines.py"], [*RECORD, "--leaks"])


@shared
def recursion(lab):
    lab.trace("run", [shared_program("page/recursion.c")], [*RECORD, "--depth", "256"])


@shared
def crew(lab):
    """facts.json has the pids that the program has printed, and the time of each phase."""
    words = lab.trace("run", [PYTHON, PROGRAMS / "crew.py"], RECORD).stdout.split()
    events = map(json.loads, tool("export", "--format", "jsonl", "-o", "-", lab.directory / "trace.hw").stdout.splitlines())
    # A bytearray takes one byte more than its length.
    marks = [event["time"] for event in events if event["type"] == "alloc" and event["size"] in range(77001, 77061, 10)]
    names = ["small spike", "large spike", "side by side", "in turn", "swap", "end"]
    facts = {**dict(zip(words[::2], words[1::2])), **dict(zip(names, marks, strict=True))}
    (lab.directory / "facts.json").write_text(json.dumps(facts))


def crew_facts():
    return json.loads(crew().with_name("facts.json").read_text())


@shared
def keeper(lab):
    """trace.hw is a snapshot, and growth.hw has watched it grow."""
    target = lab.start_ready(PYTHON, PROGRAMS / "keeper.py")
    record_command(lab, "memory", target.pid)
    tracer = lab.start_tool("memory", "--duration", "100", "--no-probes", "--record", "growth.hw", target.pid)
    target.send_line()
    target.await_text(target.out, "grown")
    tracer.interrupt()


def growing_keeper():
    return keeper().with_name("growth.hw")


@shared
def hostile(lab):
    program = shared_program("heap_bugs.c", "-DALLOCATE=malloc -DRESIZE=realloc -DRELEASE=free", "gcc")
    subprocess.run(["objcopy", "-g", f"--redefine-sym=make={HOSTILE}", program, lab.directory / "target"], check=True)
    lab.trace("run", ["./target", "twice", HOSTILE], RECORD)


@shared
def aborts(lab):
    lab.trace("run", [shared_program("aborts.cc"), "all"], RECORD)


@shared
def related(lab):
    lab.trace("run", [shared_program("deaths.cc", "-fopenmp"), "all"], RECORD)


@shared
def device(lab):
    build_case("device-out-of-memory", lab.directory)
    lab.trace("run", [PYTHON, "main.py"], [*RECORD, "--light"])


@shared
def pipe(lab):
    record_command(lab, "inspect", *QUICKLY, start_stuck(lab, PYTHON, ROOT / "examples/pipe.py").pid)


@shared
def mutexes(lab):
    build_case("hang-two-mutexes", lab.directory)
    record_command(lab, "inspect", *QUICKLY, start_stuck(lab, "./main").pid)


@shared
def tasks(lab):
    shutil.copy(TESTS / "cases/hang-asyncio-locks/main.py", lab.directory)
    record_command(lab, "inspect", *QUICKLY, "--locals", start_stuck(lab, PYTHON, "main.py").pid)


@shared
def ranks(lab):
    """trace.hw is of a host whose three ranks wait, and guilty.hw of one with a stuck loader."""
    record_command(lab, "inspect", *QUICKLY, start_host(lab, 5, 0, "reduce", "reduce", "reduce").pid)
    record_command(lab, "inspect", *QUICKLY, start_host(lab, 5, 3, "load_batch", "reduce").pid, name="guilty.hw")


def guilty_ranks():
    return ranks().with_name("guilty.hw")

"""A stack is whole and its own, however much it has in common with the one before."""

import json
import shutil

import pytest

from harness import PYTHON, from_conda, functions, passes_through, tool

# Each block has a size of its own, and the script says what its Python lines should be.
PRELUDE = """\
import _ctypes, ctypes, itertools, json, os, random, sys, traceback
libc, sizes, expected = ctypes.CDLL(None), itertools.count(900_000), {}
def lines(frame):
    return [[each.f_code.co_name, line] for each, line in traceback.walk_stack(frame)]
def allocate():
    size = next(sizes)
    expected[size] = lines(sys._getframe()), libc.malloc(size)
print("ready", flush=True)
input()
"""

RANDOM_CALLS = PRELUDE + """\
def left(depth):
    go_on(depth)
def right(depth):
    go_on(depth)
def generator(depth):
    yield go_on(depth)
def go_on(depth):
    if not depth:
        allocate()
        return allocate()
    choice = path[depth]
    if choice < 2:
        (left, right)[choice](depth - 1)
    elif choice == 2:
        left(depth - 1)
    elif choice == 3:
        list(map(right, [depth - 1]))
    else:
        list(generator(depth - 1))
random.seed(1)
path = [0] * 6
for _ in range(300):
    path[random.randrange(6)] = random.randrange(5)
    go_on(5)
print(json.dumps(expected))
"""

CONSTRUCTORS = PRELUDE + """\
callback = ctypes.CFUNCTYPE(None)(allocate)
os.environ["CALLBACK"] = str(ctypes.cast(callback, ctypes.c_void_p).value)
def load(number):
    first = 800_000 + 100 * number
    os.environ["FIRST_SIZE"] = str(first)
    here, _ = lines(sys._getframe()), _ctypes.dlopen(f"./lib{number}.so", os.RTLD_NOW)
    expected.update({first + i: (here, i % 7) for i in range(20)})
def left(number):
    load(number)
def right(number):
    load(number)
for number in range(6):
    (left, right)[number % 2](number)
print(json.dumps(expected))
"""


def trace(lab, version, script):
    """Checks the Python lines. Returns what the script expects of each size, and the stack that was recorded for it."""
    python = PYTHON if version == "system" else from_conda(f"python{version}") / "bin/python"
    (lab.directory / "script.py").write_text(script)
    report = lab.trace("attach", [python, "script.py"], ["--record", "trace.hw", "--depth", "100"])
    expected = {int(size): value for size, value in json.loads(report.stdout.splitlines()[-1]).items()}
    assert tool("export", "--format", "jsonl", "-o", "events.jsonl", "trace.hw", cwd=lab.directory).returncode == 0
    records = [json.loads(line) for line in (lab.directory / "events.jsonl").read_text().splitlines()]
    stacks = {record["id"]: record["frames"] for record in records if record["type"] == "stack"}
    found = {record["size"]: stacks[record["stack"]] for record in records if record["type"] == "alloc"}
    for size, (lines, _) in expected.items():
        assert [[frame["function"], frame["line"]] for frame in found[size] if frame.get("language") == "python"] == lines
        assert functions(found[size])[-2].startswith("__libc_start_main")
    return expected, found


@pytest.mark.parametrize("version", ["3.10", "system", "3.12", "3.14", "3.14t"])
def test_python_frames_that_change_anywhere(lab, version):
    expected, _ = trace(lab, version, RANDOM_CALLS)
    assert len(expected) == 600


@pytest.mark.parametrize("version", ["system", "3.13"])
def test_constructors_and_what_they_call(lab, build, version):
    for number in range(6):
        shutil.copy(build("calling_constructor.c", "-shared -fPIC"), lab.directory / f"lib{number}.so")
    expected, found = trace(lab, version, CONSTRUCTORS)
    assert len(expected) == 6 * 21
    for size, (_, levels) in expected.items():
        assert passes_through(found[size], "construct", "dlopen")
        assert functions(found[size]).count("descend") == (levels + 1 if size < 900_000 else 0)

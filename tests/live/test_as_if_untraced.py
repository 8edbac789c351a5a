"""A parent sees the same of a program whether it is traced or not: status, output, signals, locks and busy files."""

import json
import os
import random
import shutil
import signal

import pytest

from agents import metric
from harness import PYTHON, TESTS, wait_until

pytestmark = pytest.mark.strict

SEEDS = range(int(os.environ.get("HARM_SEEDS", 1)))
SIGNALS = [signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGALRM]
ENDINGS = [0, 3, -signal.SIGSEGV, -signal.SIGABRT, -signal.SIGTERM, -signal.SIGKILL]
# What runs the witness, and how that is compiled.
SUBJECTS = {
    "plain": ([], ""),
    "valgrind": (["valgrind", "--tool=none", "--log-file=/dev/null"], ""),
    "qemu": (["qemu-x86_64"], ""),
    "gdb": (["gdb", "-nx", "-batch-silent", "-readnever", "-return-child-result", "-ex", "handle all nostop noprint pass", "-ex", "run", "--args"], ""),
    "strace": (["strace", "-f", "-e", "trace=%process", "-o", "/dev/null"], ""),
    "asan": (["env", "ASAN_OPTIONS=handle_segv=0"], "-fsanitize=address"),
    "jit": None,
}


def supervised(lab, build, subject, dice):
    lock, ending = lab.directory / "lock", dice.choice(ENDINGS)
    lock.touch()
    if subject == "jit":
        executable = shutil.copy(shutil.which("flock"), lab.directory)
        command = [executable, "--no-fork", lock, "node", TESTS / "programs/witness.js", lock, ending]
    else:
        prefix, flags = SUBJECTS[subject]
        executable = shutil.copy(build("witness.c", flags), lab.directory)
        command = [*prefix, executable, lock, ending]
    return [PYTHON, "-S", TESTS / "programs/witness_parent.py", executable, lock, json.dumps(dice.choices(SIGNALS, k=4)), *command]


def observe(start):
    """While the kernel sets or removes any probe in libc, as it does for other tests, it holds the memory of every process that
    maps libc, traced or not. So a file that is still busy counts only if it is so each time."""
    for _ in range(3):
        supervisor = start()
        assert supervisor.wait() == 0, supervisor.err.read_text()
        seen = json.loads(supervisor.out.read_text().splitlines()[-1])
        if not seen["busy"]:
            break
    return seen


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("how", ["run", "attach", "watch"])
@pytest.mark.parametrize("subject", SUBJECTS)
def test_traced_and_untraced(lab, build, watch, monkeypatch, subject, how, seed):
    monkeypatch.setenv("WITNESS_REST_MS", "100")
    argv = supervised(lab, build, subject, random.Random(f"{subject} {how} {seed}"))

    def start_untraced():
        supervisor = lab.start_ready(*argv)
        supervisor.send_line()
        return supervisor

    def start_in_windows():
        agent = watch("--budget", "20%")
        supervisor = lab.start_ready(*agent.enter, *argv, env={"WITNESS_REST_MS": "0"})
        # The witness is what uses the processor, so the windows are its own.
        wait_until(lambda: metric(agent.port, "windows_total") >= 2, "two windows")
        supervisor.send_line()
        return supervisor

    expected = observe(start_untraced)
    assert expected["locked while alive"] and "sum" in expected["output"] and set(expected["signals"]) - {""}
    assert observe(start_in_windows if how == "watch" else lambda: lab.begin(how, argv)[0]) == expected

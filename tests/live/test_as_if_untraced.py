"""A parent sees the same of a program whether it is traced or not: status, output, signals, locks and busy files."""

import json
import os
import random
import shutil
import signal

import pytest

from agents import metric
from harness import PYTHON, TESTS, wait_until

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


def observations(supervisor):
    assert supervisor.wait() == 0, supervisor.err.read_text()
    return json.loads(supervisor.out.read_text().splitlines()[-1])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("how", ["run", "attach", "watch"])
@pytest.mark.parametrize("subject", SUBJECTS)
def test_traced_and_untraced(lab, build, watch, monkeypatch, subject, how, seed):
    monkeypatch.setenv("WITNESS_REST_MS", "100")
    argv = supervised(lab, build, subject, random.Random(f"{subject} {how} {seed}"))
    untraced = lab.start_ready(*argv)
    untraced.send_line()
    expected = observations(untraced)
    assert expected["locked while alive"] and "sum" in expected["output"] and len(set(expected["signals"]) - {""}) >= 1

    if how == "watch":
        agent = watch("--budget", "20%")
        monkeypatch.setenv("WITNESS_REST_MS", "0")
        traced = lab.start_ready(*agent.enter, *argv)
        # The witness is what uses the processor, so the windows are its own.
        wait_until(lambda: metric(agent.port, "windows_total") >= 2, "two windows")
        traced.send_line()
    else:
        traced, _ = lab.begin(how, argv)
    assert observations(traced) == expected

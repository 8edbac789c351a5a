"""Under `run`, the command gets the signals that it would get untraced, and a shell sees the same job."""

import contextlib
import ctypes
import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios
from pathlib import Path

import pytest

from harness import PATIENCE, PYTHON, TOOL, wait_until

pytestmark = pytest.mark.strict

# A pending SIGCONT and a pending stop signal discard each other, so these are sent one at a time.
JOB_CONTROL = [signal.SIGTSTP, signal.SIGCONT, signal.SIGTTIN, signal.SIGTTOU]
# Signals are passed on in order, so once this one has arrived, no copy of an earlier one is still to come.
LAST = signal.SIGRTMAX
OTHERS = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, LAST, *JOB_CONTROL})


@pytest.fixture(scope="session")
def counter(build):
    return build("signal_counter.c")


def start_counter(lab, counter, *arguments, enter=(), options=()):
    run = lab.start_ready(*enter, TOOL, "run", *options, "--", counter, *arguments)
    wait_until(lambda: run.out.read_text().endswith("\n"), "the command's PID")
    run.command = int(run.out.read_text().split()[1])
    return run


def received(run):
    """The (number, value) of each signal so far, once all that were sent have been dealt with."""
    def lines():
        return [tuple(map(int, line.split())) for line in run.out.read_text().split("\n")[1:-1]]

    before = lines().count((LAST, 0))
    os.kill(run.pid, LAST)
    wait_until(lambda: lines().count((LAST, 0)) > before or run.has_ended(), "the last signal")
    assert not run.has_ended()
    return [line for line in lines() if line != (LAST, 0)]


def state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def members(cgroup):
    return sorted(map(int, (cgroup / "cgroup.procs").read_text().split()))


@pytest.mark.parametrize("to,leaves_group", [("heapwarden", False), ("group", False), ("group", True), ("cgroup", False), ("cgroup backwards", True)])
def test_each_signal_arrives_once(lab, new_cgroup, counter, to, leaves_group):
    cgroup, enter = new_cgroup()
    run = start_counter(lab, counter, *(["leave"] if leaves_group else []), enter=enter)
    everyone = members(cgroup)
    receivers = {"heapwarden": [run.pid], "group": [-run.pid], "cgroup": everyone, "cgroup backwards": everyone[::-1]}[to]

    def send(numbers):
        for number in numbers:
            for pid in receivers:
                os.kill(pid, number)
        return sorted(number for number, _ in received(run))

    try:
        assert send(OTHERS) == OTHERS
        for count, number in enumerate(JOB_CONTROL, 1):
            assert send([number]) == sorted(OTHERS + JOB_CONTROL[:count])
        assert members(cgroup) == everyone
    finally:
        run.popen.stdin.close()
    assert run.wait() == 0


def test_queued_signals_keep_their_number_order_and_values(lab, counter):
    run = start_counter(lab, counter)
    for value in range(1, 101):
        assert ctypes.CDLL(None).sigqueue(run.pid, signal.SIGRTMIN, ctypes.c_void_p(value)) == 0
        os.killpg(run.pid, signal.SIGRTMIN + 1)
    signals = received(run)
    assert [value for number, value in signals if number == signal.SIGRTMIN] == list(range(1, 101))
    assert signals.count((signal.SIGRTMIN + 1, 0)) == 100


def test_signals_arrive_once_after_the_duration(lab, counter):
    run = start_counter(lab, counter, options=["--duration", "100ms"])
    run.await_text(run.err, "no findings")
    os.killpg(run.pid, signal.SIGRTMIN)
    os.kill(run.pid, signal.SIGALRM)
    assert sorted(received(run)) == [(signal.SIGALRM, 0), (signal.SIGRTMIN, 0)]


def test_signals_arrive_once_with_the_build_for_old_kernels(lab, counter):
    run = start_counter(lab, counter, enter=["env", "HEAPWARDEN_WITHOUT=BPF dynamic pointers"])
    os.killpg(run.pid, signal.SIGRTMIN)
    os.kill(run.pid, signal.SIGALRM)
    assert sorted(received(run)) == [(signal.SIGALRM, 0), (signal.SIGRTMIN, 0)]


def test_the_command_inherits_the_mask_and_the_ignored_signals():
    def prepare():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGRTMIN + 3])
        for number in (signal.SIGHUP, signal.SIGCHLD, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_IGN)

    command = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
    traced, untraced = (subprocess.run(prefix + command, preexec_fn=prepare, capture_output=True, timeout=PATIENCE)
                        for prefix in ([TOOL, "run", "--"], []))
    assert (traced.returncode, traced.stdout) == (0, untraced.stdout)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGSEGV, signal.SIGPIPE, signal.SIGKILL, signal.SIGRTMIN], ids=lambda number: number.name)
def test_it_dies_only_of_an_interrupt(lab, number):
    run = lab.start(TOOL, "run", "--", "sh", "-c", f"ulimit -c 0; kill -{number:d} $$")
    ending = os.waitid(os.P_PID, run.pid, os.WEXITED | os.WNOWAIT)
    expected = (os.CLD_KILLED, number) if number == signal.SIGINT else (os.CLD_EXITED, 128 + number)
    assert (ending.si_code, ending.si_status) == expected


@pytest.mark.disruptive
def test_the_agent_blames_only_the_command_for_a_crash(watch):
    agent = watch("--budget", "0", "--escalations", "0")
    # While the agent is stopped, it cannot look up the name of the process that dies.
    os.kill(agent.pid, signal.SIGSTOP)
    assert agent.launch(TOOL, "run", "--", PYTHON, "-c", "import ctypes; ctypes.string_at(0)").wait() == 128 + signal.SIGSEGV
    os.kill(agent.pid, signal.SIGCONT)
    agent.await_finding("crash")
    agent.interrupt()
    assert [finding["process"] for finding in agent.report().findings] == ["python3"]


@pytest.mark.disruptive
@pytest.mark.parametrize("continued", ["heapwarden", "group", "command"])
def test_it_stops_and_continues_with_the_command(lab, counter, continued):
    run = start_counter(lab, counter)
    os.write(run.popen.stdin.fileno(), b"stop\n")
    wait_until(lambda: state(run.pid) == "T", "heapwarden to stop")
    os.killpg(run.pid, signal.SIGRTMIN)
    os.kill({"heapwarden": run.pid, "group": -run.pid, "command": run.command}[continued], signal.SIGCONT)
    assert sorted(received(run)) == [(signal.SIGCONT, 0), (signal.SIGRTMIN, 0)]


@pytest.mark.disruptive
def test_it_ends_when_its_stopped_command_is_killed(lab, counter):
    run = start_counter(lab, counter)
    os.kill(run.command, signal.SIGSTOP)
    wait_until(lambda: state(run.pid) == "T", "heapwarden to stop")
    os.kill(run.command, signal.SIGKILL)
    assert run.wait() == 128 + signal.SIGKILL


class Shell:
    """An interactive bash on a terminal of its own."""

    def __init__(self):
        self.terminal, theirs = pty.openpty()
        self.unread = ""
        self.process = subprocess.Popen(["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"], stdin=theirs, stdout=theirs, stderr=theirs,
                                        env={**os.environ, "PS1": "prompt> ", "HISTFILE": "", "LC_ALL": "C"})
        os.close(theirs)

    def type(self, text):
        os.write(self.terminal, text.encode())

    def expect(self, pattern):
        """Returns the output up to the end of the next match."""
        def has_match():
            if select.select([self.terminal], [], [], 0)[0]:
                self.unread += os.read(self.terminal, 65536).decode(errors="replace")
            return re.search(pattern, self.unread)

        wait_until(has_match, pattern)
        end = re.search(pattern, self.unread).end()
        text, self.unread = self.unread[:end], self.unread[end:]
        return text

    def status(self):
        self.expect("prompt> ")
        self.type("echo status $?\n")
        return int(self.expect(r"status \d+\r\nprompt> ").split()[-2])

    def close(self):
        """The hangup ends its jobs."""
        os.close(self.terminal)
        self.process.wait(PATIENCE)


@pytest.fixture
def shell():
    with contextlib.closing(Shell()) as shell:
        shell.expect("prompt> ")
        yield shell


# It says "ready" without the echo of its command line doing so.
CAT = f"{TOOL} run -- sh -c 'echo rea\"\"dy; exec cat'"


def test_ctrl_c_ends_a_loop_in_the_shell(shell):
    shell.type(f"for i in 1 2; do {CAT}; done\n")
    shell.expect("ready")
    shell.type("\x03")
    assert "no findings" in shell.expect("ready|(?=prompt> )") and shell.unread.startswith("prompt> ")
    assert shell.status() == 128 + signal.SIGINT


@pytest.mark.disruptive
def test_ctrl_z_and_fg(shell):
    shell.type(f"{CAT}\n")
    shell.expect("ready")
    for _ in range(2):
        shell.type("\x1a")
        assert shell.status() == 128 + signal.SIGTSTP
        shell.type("fg\n")
        shell.expect("exec cat")
        shell.type("twice\n")
        shell.expect(r"twice\s+twice")
    shell.type("\x04")
    assert shell.status() == 0


@pytest.mark.disruptive
def test_a_command_that_stops_itself_gives_the_prompt_back(shell):
    shell.type(f"{TOOL} run -- sh -c 'kill -STOP $$; exit 7'\n")
    assert shell.status() == 128 + signal.SIGSTOP
    shell.type("fg\n")
    assert shell.status() == 7


@pytest.mark.disruptive
def test_a_background_job_stops_when_it_reads_the_terminal(shell):
    shell.type(f"{CAT} & wait $!\n")
    assert shell.status() == 128 + signal.SIGTTIN
    shell.type("fg\n")
    shell.expect("exec cat")
    shell.type("\x04")
    assert shell.status() == 0


def test_the_terminals_signals_arrive_once(shell, counter):
    shell.type(f"{TOOL} run -- {counter}\n")
    shell.expect(r"ready \d+\r\n")
    fcntl.ioctl(shell.terminal, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
    output = shell.expect(rf"{signal.SIGWINCH:d} 0\r\n")
    shell.type("\x03")
    output += shell.expect(rf"{signal.SIGINT:d} 0\r\n")
    os.kill(os.tcgetpgrp(shell.terminal), LAST)
    output += shell.expect(rf"{LAST:d} 0\r\n")
    assert list(map(int, re.findall(r"(\d+) 0\r\n", output))) == [signal.SIGWINCH, signal.SIGINT, LAST]

"""The parent of a traced pytest. It answers the runners, ends deadlocks, and reports what pytest did not live to see."""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import shutil
import signal
import socket
import sys
import tempfile
import time
import traceback
from typing import NoReturn

from pytest import ExitCode, UsageError

from .ledger import Ledger
from .protocol import ADDRESS_VARIABLE, Failure, Reply, Request, Step
from .tracer import Record, Tracer, describe_end

POLL_SECONDS = 0.05
# A deadlock may be among threads that the test does not wait for, so the test gets this long to end by itself.
DEADLOCK_GRACE_SECONDS = 3
DEADLOCK_KINDS = {"deadlock", "fork-deadlock"}
# xdist learns of a worker's death from a closed pipe, which can be before the process has ended.
LONGEST_DEATH_SECONDS = 5
RELAYED_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
SI_KERNEL = 0x80
PR_SET_PDEATHSIG = 1


def fork_supervisor(attach_command: list[str], gates_on_leaks: bool) -> None:
    """Returns only in the child, with the supervisor's address in its environment. The command lacks only the child's pid."""
    listener = listen()
    address = listener.getsockname()
    sys.stdout.flush()
    sys.stderr.flush()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, RELAYED_SIGNALS)
    pid = os.fork()
    if pid:
        supervise(pid, listener, attach_command, gates_on_leaks)
    listener.close()
    die_with_parent()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    os.environ[ADDRESS_VARIABLE] = address


def listen() -> socket.socket:
    """The socket lies in a directory that only this user can enter."""
    directory = tempfile.mkdtemp(prefix="heapwarden-")
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(os.path.join(directory, "socket"))
    except OSError as error:
        os.rmdir(directory)
        raise UsageError(f"heapwarden: cannot make a socket in {directory}: {error}; set TMPDIR to /tmp") from None
    listener.listen()
    return listener


def die_with_parent() -> None:
    """Whoever kills the process that they have started means to kill pytest."""
    # pytest imports this module in sessions that are not traced too, and those should load no library for it.
    import ctypes
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def supervise(pid: int, listener: socket.socket, attach_command: list[str], gates_on_leaks: bool) -> NoReturn:
    """It leaves through _exit(), since the rest of pytest and the exit handlers are the child's to run."""
    status = int(ExitCode.INTERNAL_ERROR)
    try:
        status = Supervisor(pid, listener, attach_command, gates_on_leaks).run()
    except BaseException:
        traceback.print_exc()
    finally:
        shutil.rmtree(os.path.dirname(listener.getsockname()), ignore_errors=True)
        os._exit(status)


class Supervisor:
    def __init__(self, pid: int, listener: socket.socket, attach_command: list[str], gates_on_leaks: bool) -> None:
        self.pid = pid
        self.listener = listener
        self.gates_on_leaks = gates_on_leaks
        self.ledger = Ledger()
        self.tracer = Tracer([*attach_command, str(pid)], self.take_occurrence)
        self.deadlocked: dict[int, float] = {}  # when each of those processes is to be killed
        self.problem = ""  # the first reason why this session cannot pass
        self.has_told_problem = False
        self.has_finished = False

    def run(self) -> int:
        """Returns the exit status."""
        while not (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            sources: list[socket.socket | Tracer] = [self.listener] if self.tracer.has_ended else [self.listener, self.tracer]
            ready = select.select(sources, [], [], POLL_SECONDS)[0]
            if self.tracer in ready:
                self.tracer.read()
            elif ready:
                self.serve_request()
            self.relay_signals()
            self.end_deadlocks()
        self.tracer.finish()
        return self.conclude(os.waitstatus_to_exitcode(ended[1]))

    def relay_signals(self) -> None:
        while info := signal.sigtimedwait(RELAYED_SIGNALS, 0):
            # The terminal sends its signals to the whole process group, so pytest has those already.
            if info.si_code != SI_KERNEL:
                os.kill(self.pid, info.si_signo)

    def take_occurrence(self, occurrence: Record) -> None:
        self.ledger.add(occurrence)
        if occurrence["finding"]["kind"] in DEADLOCK_KINDS and occurrence["family"]:
            self.deadlocked.setdefault(occurrence["family"][0], time.monotonic() + DEADLOCK_GRACE_SECONDS)

    def end_deadlocks(self) -> None:
        for pid in [pid for pid, deadline in self.deadlocked.items() if deadline < time.monotonic()]:
            del self.deadlocked[pid]
            # If it has ended meanwhile, its id may be another's.
            if self.tracer.ask("check", pid).get("traced"):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)

    def serve_request(self) -> None:
        connection = self.listener.accept()[0]
        # A runner may die, or be interrupted, at any moment.
        with contextlib.suppress(ConnectionError, EOFError, pickle.UnpicklingError), connection, connection.makefile("rb") as requests:
            connection.sendall(pickle.dumps(self.answer(pickle.load(requests))))

    def answer(self, request: Request) -> Reply:
        if request.step is Step.CRASHED:
            return Reply(self.take_crash(request.nodeid))
        self.catch_up(request.pid)
        # This runner goes on, so it is not what its deadlock has stopped.
        self.deadlocked.pop(request.pid, None)
        reply = Reply()
        if request.test:
            self.ledger.begin(request.pid, request.test)
        elif request.step is Step.FINISH:
            reply = self.finish()
        elif request.step is not Step.JOIN and (test := self.ledger.running.get(request.pid)):
            reply.failures = self.ledger.take_failures_of(test.nodeid)
        if request.step is Step.END:
            self.ledger.running.pop(request.pid, None)
        reply.problem = self.problem
        if self.problem and request.step in (Step.JOIN, Step.FINISH) and request.pid == self.pid:
            self.has_told_problem = True
        return reply

    def note_problem(self, problem: str) -> None:
        self.problem = self.problem or problem

    def catch_up(self, pid: int) -> None:
        checkpoint = self.tracer.ask("check", pid)
        if not checkpoint:
            self.note_problem(self.tracer.cause_of_end())
        elif not checkpoint.get("traced"):
            self.note_problem("; ".join([f"process {pid} is not traced", *self.tracer.blind_spots[-1:]]))

    def note_losses(self) -> None:
        """This waits for the end of the session, since the tests that follow a loss can still be checked."""
        if self.tracer.lost:
            self.note_problem(f"{self.tracer.lost} events were lost; add --heapwarden-option=--buffer=128M")

    def take_crash(self, nodeid: str) -> list[Failure]:
        for pid in [pid for pid, test in self.ledger.running.items() if test.nodeid == nodeid]:
            deadline = time.monotonic() + LONGEST_DEATH_SECONDS
            while self.tracer.ask("check", pid).get("traced") and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
            del self.ledger.running[pid]
        return self.ledger.take_failures_of(nodeid)

    def finish(self) -> Reply:
        self.has_finished = True
        # After an interrupt, a test is left that never ended.
        self.ledger.running.clear()
        if self.gates_on_leaks:
            self.search_for_leaks()
        self.note_losses()
        remarks = [*self.ledger.warnings.values(), *(f"blind spot: {spot}" for spot in self.tracer.blind_spots)]
        return Reply(self.ledger.take_all_failures(), remarks=remarks)

    def search_for_leaks(self) -> None:
        self.tracer.ask("leaks", self.pid)
        for pid in self.ledger.runners:
            checkpoint = self.tracer.ask("check", pid)
            if checkpoint.get("traced") and not checkpoint.get("searched"):
                self.note_problem(f"process {pid} could not be searched for lost blocks")

    def conclude(self, returncode: int) -> int:
        """Prints what pytest has not, and returns the exit status. `returncode` is pytest's."""
        if not self.tracer.has_finished_well:
            self.note_problem(self.tracer.cause_of_end())
        self.note_losses()
        # pytest prints its failures at the end, so they die with it. And a plugin may have rerun a test until it passed.
        has_shown_failures = self.has_finished and returncode != ExitCode.OK
        failures = self.ledger.take_all_failures() if has_shown_failures else self.ledger.failures
        lines = [f"\n{failure.text}\n" for failure in failures]
        for failure in failures:
            place = "after the last test" if self.has_finished else "outside the tests"
            lines.append(f"FAILED {failure.test.nodeid if failure.test else place} - {failure.headline}")
        if test := self.ledger.running.get(self.pid):
            lines.append(f"heapwarden: pytest {describe_end(returncode)} during {test.nodeid}, and ran no later test")
        if self.problem and not self.has_told_problem:
            lines.append(f"heapwarden: this session proves nothing: {self.problem}")
        if lines:
            print("", *lines, sep="\n", flush=True)

        if self.ledger.failures and returncode != ExitCode.INTERRUPTED:
            return ExitCode.TESTS_FAILED
        if returncode == ExitCode.OK and (self.problem or test):
            return ExitCode.INTERNAL_ERROR
        return returncode if returncode >= 0 else 128 - returncode

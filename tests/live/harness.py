"""Building targets, and running heapwarden on them."""

import contextlib
import json
import os
import pty
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import outcomes
from sharing import built_once

TESTS = Path(__file__).resolve().parent.parent
ROOT = TESTS.parent
TOOL = os.environ.get("HEAPWARDEN", str(ROOT / "build/heapwarden"))
PYTHON = "/usr/bin/python3"
FLAGS = "-O2 -g -fomit-frame-pointer -fno-optimize-sibling-calls -fno-builtin -pthread -w"
PATIENCE = float(os.environ.get("PATIENCE", 120))
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
LEAST_CAPABILITIES = {"any host": ["sys_admin", "sys_ptrace", "dac_read_search"],
                      "a prepared host": ["bpf", "perfmon", "checkpoint_restore", "sys_ptrace", "dac_read_search"]}


def from_conda(name):
    """The environment that scripts/setup made. Without micromamba there is none, and the test is left out."""
    path = ROOT / "build/deps" / name
    if not path.exists() and not shutil.which("micromamba"):
        pytest.skip("needs conda-forge, through micromamba")
    return path


def installed_library(name):
    return Path(subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()).resolve()


def with_only(capabilities):
    return ["setpriv", "--bounding-set=-all" + "".join(f",+{name}" for name in capabilities)]


def wait_until(condition, what):
    """Asks less often as time passes, since some conditions start a program and other tests need the processors."""
    start = time.monotonic()
    while not condition():
        waited = time.monotonic() - start
        assert waited < PATIENCE, f"timed out waiting for {what}"
        time.sleep(min(0.01 + waited / 10, 1))


def show_blind_spots(text):
    """pytest prints them if the test fails, which they often explain. repeats.py reads them too."""
    for line in re.findall(r"heapwarden: blind spot: .*", text):
        print(line, file=sys.stderr)


def tool(*arguments, **options):
    result = subprocess.run([TOOL, *map(str, arguments)], capture_output=True, text=True, timeout=PATIENCE,
                            **{"input": "\n", **options})
    show_blind_spots(result.stdout + result.stderr)
    outcomes.note_end(result.returncode)
    return result


def on_terminal(*arguments, **environment):
    ours, theirs = pty.openpty()
    subprocess.run([TOOL, *map(str, arguments)], stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs,
                   env={**os.environ, "TERM": "xterm", "NO_COLOR": "", **environment})
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        return terminal.read(65536).decode()


def compile_program(output, source, flags="", compiler=None):
    compiler = compiler or ("g++" if str(source).endswith(".cc") else "gcc")
    subprocess.run([compiler, *FLAGS.split(), TESTS / "programs" / source, "-o", output, *shlex.split(flags)], check=True)
    return output


def shared_program(source, flags="", compiler=None):
    """A program that is compiled once for all tests, so none may change or delete it."""
    source = TESTS / "programs" / source
    key = (source, source.read_bytes(), flags, compiler, os.environ["PATH"])
    return built_once(key, lambda directory: compile_program(directory / source.stem, source, flags, compiler)) / source.stem


def threads_below(pid):
    """The /proc directories of a process's threads, and of those of its descendants."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for thread in list(Path(f"/proc/{pid}/task").iterdir()):
            yield thread
            for child in (thread / "children").read_text().split():
                yield from threads_below(child)


def seconds_queued(pid):
    """How long each of those threads has waited for a processor."""
    waits = {}
    for thread in threads_below(pid):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            waits[thread] = int((thread / "schedstat").read_text().split()[1]) / 1e9
    return waits


def let_run(pid, seconds):
    """Sleeps until a process and its descendants have got as far as they would in that time on an idle machine."""
    start, before = time.monotonic(), seconds_queued(pid)

    def has_had_its_time():
        longest_wait = max((wait - before.get(thread, 0) for thread, wait in seconds_queued(pid).items()), default=0)
        return time.monotonic() - start - longest_wait >= seconds

    time.sleep(seconds)
    wait_until(has_had_its_time, "the target to get a processor")


def functions(stack):
    return [frame["function"] for frame in stack]


def passes_through(stack, *names):
    """Whether the names occur in the stack's functions, in this order."""
    remaining = iter(functions(stack))
    return all(any(name in function for function in remaining) for name in names)


class Report:
    def __init__(self, text):
        self.records = [json.loads(line) for line in text.split("\n")[:-1]]
        self.findings = [record for record in self.records if record["type"] == "finding"]
        self.kinds = [finding["kind"] for finding in self.findings]
        outcomes.note_verdict(self.findings, is_final=bool(self.of_type("summary")))
        outcomes.note_growth(self.of_type("growth"))

    @property
    def summary(self):
        assert self.records[-1]["type"] == "summary"
        return self.records[-1]

    def of_type(self, name):
        return [record for record in self.records if record["type"] == name]

    def only(self, kind):
        assert self.kinds == [kind]
        return self.findings[0]


def replay(*arguments):
    return Report(tool("report", "--json", "-", *arguments).stdout)


class Process:
    """In a process group of its own, with its output in files."""

    def __init__(self, argv, stem, env):
        self.out, self.err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with open(self.out, "wb") as out, open(self.err, "wb") as err:
            self.popen = subprocess.Popen(list(map(str, argv)), cwd=stem.parent, env={**os.environ, **(env or {})},
                                          stdin=subprocess.PIPE, stdout=out, stderr=err, start_new_session=True)
        self.pid = self.popen.pid

    def has_ended(self):
        return self.popen.poll() is not None

    def await_text(self, path, text):
        wait_until(lambda: text in path.read_text(errors="replace") or self.has_ended(), text)
        assert text in path.read_text(errors="replace"), self.err.read_text()

    def whole_report(self):
        """For a tracer that has ended. One that failed has no findings either, which must not pass for a clean result."""
        report = self.report()
        assert report.of_type("summary"), self.err.read_text(errors="replace")
        return report

    def send_line(self):
        with contextlib.suppress(BrokenPipeError):
            os.write(self.popen.stdin.fileno(), b"\n")

    def wait(self):
        status = self.popen.wait(PATIENCE)
        return status if status >= 0 else 128 - status

    def interrupt(self):
        self.popen.send_signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        outcomes.note_end(self.popen.wait())
        self.popen.stdin.close()


class Lab:
    """A directory, and the processes of one test."""

    def __init__(self, directory):
        self.directory = directory
        self.processes = []
        self.enter = []  # a prefix for each target, such as one that changes its root

    def start(self, *argv, env=None):
        self.processes.append(Process(argv, self.directory / f"process{len(self.processes)}", env))
        return self.processes[-1]

    def start_ready(self, *argv, env=None):
        target = self.start(*argv, env=env)
        target.await_text(target.out, "ready")
        return target

    def start_tool(self, command, *arguments, env=None, prefix=()):
        path = self.directory / f"report{len(self.processes)}.jsonl"
        tracer = self.start(*prefix, TOOL, command, "--json", path, *arguments, env=env)
        tracer.report = lambda: Report(path.read_text() if path.exists() else "")
        if command in ("attach", "watch", "memory"):
            tracer.await_text(tracer.err, "tracing")
        return tracer

    def begin(self, how, argv, options=(), env=None):
        """Returns the target and its tracer, which under `run` are one."""
        if env or self.enter:
            argv = [*self.enter, "env", *(f"{name}={value}" for name, value in (env or {}).items()), *argv]
        if how == "run":
            target = tracer = self.start_tool("run", *options, "--", *argv)
        else:
            target = self.start_ready(*argv)
            if how == "inspect":
                target.send_line()
                let_run(target.pid, 1)
            tracer = self.start_tool(how, *options, target.pid)
        if how != "inspect":
            target.send_line()
        return target, tracer

    def trace(self, how, argv, options=(), env=None, last_line=False):
        """For a target that ends by itself, or after a last line of input."""
        target, tracer = self.begin(how, argv, options, env)
        if last_line:
            target.send_line()
        status = target.wait()
        tracer.wait()
        report = tracer.whole_report()
        report.status, report.tool_status, report.stdout = status, tracer.wait(), target.out.read_text(errors="replace")
        report.text = (tracer.err if how == "run" else tracer.out).read_text(errors="replace")
        return report

    def run_past_stopped_tracer(self, argv, options=()):
        """Returns the attached tracer, which goes on only once the target has ended well."""
        target = self.start_ready(*argv)
        tracer = self.start_tool("attach", *options, target.pid)
        os.kill(tracer.pid, signal.SIGSTOP)
        target.send_line()
        assert target.wait() == 0
        os.kill(tracer.pid, signal.SIGCONT)
        return tracer

    def trace_hang(self, how, argv, kind, options=(), env=None):
        """Stops the tracer once it has reported `kind`."""
        _, tracer = self.begin(how, argv, options, env)
        wait_until(lambda: kind in tracer.report().kinds or tracer.has_ended(), kind)
        status = tracer.wait() if how == "inspect" else tracer.interrupt()
        report = tracer.whole_report()
        report.tool_status, report.text = status, (tracer.err if how == "run" else tracer.out).read_text()
        return report

    def close(self):
        for process in self.processes:
            process.kill()
            for path in (process.out, process.err):
                if path.exists():
                    show_blind_spots(path.read_text(errors="replace"))


def breakpoints_in(pid):
    """How many bytes of the process's libc, loader and allocator differ from the files."""
    count = 0
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, permissions, offset, *_, path = line.split()
            if "x" in permissions and re.search(r"/(libc\.so|ld-linux|lib\w+alloc)", path):
                start, end = (int(number, 16) for number in span.split("-"))
                mapped = os.pread(memory.fileno(), end - start, start)
                stored = Path(path).read_bytes()[int(offset, 16):][:end - start]
                count += 0 if mapped == stored else sum(a != b for a, b in zip(mapped, stored))
    return count

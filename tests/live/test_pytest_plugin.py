"""The pytest plugin, on the tests of a C extension."""

import os
import shutil
import signal
import subprocess
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness import AS_NOBODY, PYTHON, ROOT, TOOL, wait_until

HEADER = "import os, signal, subprocess, sys, time, pytest\nfrom sample_extension import *\n"
WAITS = """
    def test_waits():
        open("pid", "w").write(str(os.getpid()))
        print("ready", flush=True)
        sys.stdin.readline()
    def test_next(): pass
"""


class Session:
    """A run of pytest, in a directory that everybody can use."""

    def __init__(self, lab, directory, source, options, prefix=(), **environment):
        self.directory = directory
        (directory / "test_it.py").write_text(HEADER + textwrap.dedent(source))
        environment = {"PYTHONPATH": directory, "TMPDIR": directory, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "COLUMNS": 200, **environment}
        self.process = lab.start(*prefix, "env", "-C", directory, *(f"{name}={value}" for name, value in environment.items()), PYTHON, "-m", "pytest",
                                 "-p", "pytest_heapwarden.plugin", f"--heapwarden-program={directory}/program", "--junitxml=junit.xml", *options)

    def wait(self):
        self.status = self.process.wait()
        self.text = self.process.out.read_text() + self.process.err.read_text()
        print(self.text)
        return self

    def await_test(self):
        """Returns the pids of pytest and of its tracer."""
        self.process.await_text(self.process.out, "ready")
        runner = int((self.directory / "pid").read_text())
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
        (tracer,) = set(map(int, children)) - {runner}
        return runner, tracer

    @property
    def failures(self):
        """The text of each, by the test's name, as a CI system would read them."""
        cases = ElementTree.parse(self.directory / "junit.xml").iter("testcase")
        return {case.get("name"): result.text for case in cases for result in case if result.tag in ("failure", "error")}


@pytest.fixture
def start(lab, open_directory, build):
    flags = "-shared -fPIC " + subprocess.check_output([PYTHON + "-config", "--includes"], text=True)
    shutil.copy(build("sample_extension.c", flags), open_directory / "sample_extension.so")
    shutil.copytree(ROOT / "python/pytest_heapwarden", open_directory / "pytest_heapwarden")
    shutil.copy(TOOL, open_directory / "program")
    return lambda source, *options, **settings: Session(lab, open_directory, source, options, **settings)


def test_a_correct_extension_passes(start):
    session = start("""
        def test_correct(): correct(), keep_block()
        def test_has_no_children():
            with pytest.raises(ChildProcessError): os.wait()
        def test_may_break_sockets(monkeypatch): monkeypatch.setattr("socket.socket", None)
    """, "--heapwarden-leaks").wait()
    assert session.status == 0 and "3 passed" in session.text and "blind spot: " in session.text


def test_a_finding_fails_the_test_during_which_it_arose(start):
    session = start("""
        @pytest.fixture
        def bad_teardown():
            yield
            overflow()
        def test_before(): correct()
        @pytest.mark.parametrize("run", [1, 2])
        def test_overflow(run): overflow()
        def test_between(): lose_blocks()
        def test_teardown(bad_teardown): pass
        @pytest.mark.xfail
        def test_expected_failure(): overflow(), 1 / 0
        def test_fails_anyway(): overflow(), 1 / 0
        def test_child(): subprocess.run([sys.executable, "-c", "import sample_extension as s; s.free_twice()"])
        @pytest.mark.heapwarden_allow("abort")
        def test_allowed(): subprocess.run([sys.executable, "-c", "import os; os.abort()"])
        def test_after(): correct()
    """, "--heapwarden", "--strict-markers").wait()
    failures = session.failures
    assert session.status == 1
    assert list(failures) == ["test_overflow[1]", "test_overflow[2]", "test_teardown", "test_expected_failure", "test_fails_anyway", "test_child"]
    assert "heap-corruption" in failures["test_overflow[1]"] and "malloc(13)" in failures["test_overflow[1]"]
    assert "first occurrence, in test_it.py::test_overflow[1]" in failures["test_overflow[2]"]
    assert "double-free" in failures["test_child"] and "ZeroDivisionError" in session.text
    assert "FAILED test_it.py::test_child - double-free: free_twice frees" in session.text


def test_damage_that_is_found_later_fails_the_test_that_did_it(start):
    session = start("""
        def test_stale_write(): write_after_free()
        def test_bystander(): reuse()
    """, "--heapwarden").wait()
    assert session.status == 1 and list(session.failures) == ["test_stale_write"] and "use-after-free" in session.failures["test_stale_write"]


def test_damage_to_a_block_that_nothing_asks_for_again_names_the_test_that_did_it(start):
    """Unless the interpreter happens to take the block, the damage is found at the exit, after pytest's summary."""
    session = start("""
        def test_stale_write(): write_after_free()
        def test_bystander(): pass
    """, "--heapwarden").wait()
    assert session.status == 1 and "FAILED test_it.py::test_stale_write - use-after-free" in session.text
    assert "FAILED test_it.py::test_bystander" not in session.text


def test_a_leak_fails_the_test_that_allocated_it(start):
    session = start("""
        @pytest.fixture
        def leaky(): lose_blocks()
        def test_with_fixture(leaky): pass
        class TestLeaks:
            @pytest.mark.parametrize("run", [1, 2])
            def test_blocks(self, run): lose_blocks()
        def test_objects():
            for _ in range(2000): forget_reference()
        @pytest.mark.heapwarden_allow("leak")
        def test_allowed(): lose_blocks()
        def test_keeps(): keep_block()
    """, "--heapwarden-leaks", PYTHONMALLOC="malloc").wait()
    failures = session.failures
    assert session.status == 1 and set(failures) == {"test_blocks", "test_objects", "session"}
    assert "leaky" in failures["session"] and "lose_blocks" in failures["test_blocks"] and "set" in failures["test_objects"]


@pytest.mark.parametrize("bug,kind", [("free_twice", "double-free"), ("read_null", "crash"), ("lock_twice", "deadlock")])
def test_the_finding_outlives_pytest(start, bug, kind):
    session = start(f"def test_first(): pass\ndef test_bug(): {bug}()", "--heapwarden", "--heapwarden-option=--hang-timeout=1").wait()
    assert session.status == 1 and f"heapwarden: ERROR: {kind}: " in session.text and f"FAILED test_it.py::test_bug - {kind}: " in session.text


def test_a_crash_after_the_last_test_fails_the_session(start):
    session = start("def test_it(): free_twice_at_exit()", "--heapwarden").wait()
    assert session.status == 1 and "FAILED after the last test - double-free" in session.text


def test_xdist_goes_on_after_a_crash(start):
    session = start("""
        def test_crash(): read_null()
        def test_overflow(): overflow()
        def test_leak(): lose_blocks()
        @pytest.mark.parametrize("run", range(4))
        def test_correct(run): correct()
    """, "--heapwarden-leaks", "-p", "xdist", "-n", "1").wait()
    failures = session.failures
    assert session.status == 1 and set(failures) == {"test_crash", "test_overflow", "test_leak"}
    assert "ERROR: crash: " in failures["test_crash"] and "read_null" in failures["test_crash"]


def test_an_early_exit_is_no_pass(start):
    session = start("def test_it(): os._exit(0)", "--heapwarden").wait()
    assert session.status == 3 and "exited with status 0 during test_it.py::test_it" in session.text


@pytest.mark.disruptive
def test_the_tracers_death_is_no_pass(start):
    session = start(WAITS, "--heapwarden", "-s")
    os.kill(session.await_test()[1], signal.SIGKILL)
    session.process.send_line()
    assert session.wait().status == 1 and "the tracer was killed by signal 9" in session.failures["test_waits"] and " passed" not in session.text


@pytest.mark.parametrize("number,status", [(signal.SIGINT, 2), (signal.SIGKILL, 137)])
def test_a_signal_for_the_supervisor_ends_pytest_and_the_tracer(start, number, status):
    session = start(WAITS, "--heapwarden", "-s", prefix=["env", "--default-signal=INT"])
    pids = session.await_test()
    os.kill(session.process.pid, number)
    assert session.wait().status == status
    wait_until(lambda: not any(os.path.exists(f"/proc/{pid}/exe") for pid in pids), "them to end")


@pytest.mark.parametrize("option,settings,cause", [
    ("--heapwarden-program=missing", {}, "cannot find the program missing"),
    ("--heapwarden-option=--nonsense", {}, "--nonsense"),
    ("--heapwarden", {"HEAPWARDEN_PYTEST_SUPERVISOR": "/missing"}, "does not answer"),
    ("--heapwarden", {"prefix": AS_NOBODY}, f"\n  {PYTHON} -m pytest --heapwarden-sudo -p pytest_heapwarden.plugin ")])
def test_no_test_runs_without_a_tracer(start, option, settings, cause):
    session = start("open('imported', 'w')", "--heapwarden", option, **settings).wait()
    assert session.status == 4 and cause in session.text and not (session.directory / "imported").exists()


def test_a_directory_too_deep_for_a_socket_is_named(start, open_directory):
    deep = open_directory / ("x" * 100)
    deep.mkdir()
    session = start("", "--heapwarden", TMPDIR=deep).wait()
    assert session.status == 4 and "set TMPDIR" in session.text


@pytest.mark.disruptive
def test_lost_events_are_no_pass(start):
    """The test stops the tracer, and allocates more than a small ring holds."""
    session = start("""
        def test_floods():
            (tracer,) = {int(pid) for pid in open(f"/proc/{os.getppid()}/task/{os.getppid()}/children").read().split()} - {os.getpid()}
            os.kill(tracer, signal.SIGSTOP)
            for _ in range(30000): correct()
            os.kill(tracer, signal.SIGCONT)
        def test_next(): pass
    """, "--heapwarden", "--heapwarden-option=--buffer=1M").wait()
    assert session.status == 1 and list(session.failures) == ["session"] and "events were lost" in session.failures["session"]


def test_sudo_runs_only_the_tracer(start, open_directory):
    """The rule exists only in a mount namespace of the test's own."""
    rules = open_directory / "sudoers"
    rules.write_text(f"Defaults !pam_acct_mgmt, !fqdn\nnobody ALL=(root) NOPASSWD: {open_directory}/program\n")
    rules.chmod(0o440)
    with_rules = ["unshare", "-m", "sh", "-c", f'mount --bind {rules} /etc/sudoers && exec "$@"', "sh", *AS_NOBODY]
    session = start("""
        def test_is_not_root(): assert os.geteuid() == 65534 and os.environ["KEPT"] == "yes"
        def test_overflow(): overflow()
    """, "--heapwarden-sudo", prefix=with_rules, KEPT="yes").wait()
    assert session.status == 1 and list(session.failures) == ["test_overflow"]

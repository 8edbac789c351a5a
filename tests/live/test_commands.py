"""The command line: exit statuses, streams, options and bad input."""

import os
import shutil
import signal
import subprocess
import tempfile

import pytest

from conftest import STANDARD
from harness import ROOT, TOOL, Report, breakpoints_in, compile_program, on_terminal, tool, wait_until


def assert_refused(result, status, *words):
    assert result.returncode == status and result.stdout == ""
    assert result.stderr.count("\n") == 1 and all(word in result.stderr for word in words), result.stderr


@pytest.mark.parametrize("arguments,status,words", [
    (["frobnicate"], 2, ["no command", "--help"]),
    (["run"], 125, ["needs a command"]),
    (["run", "--", "no-such-program"], 127, ["no-such-program", "PATH"]),
    (["run", "--", "/etc/passwd"], 126, ["executable"]),
    (["run", "--depth", "999", "--", "true"], 125, ["--depth", "256"]),
    (["run", "--duration", "soon", "--", "true"], 125, ["500ms"]),
    (["run", "--json", "/no/such/dir/x", "--", "echo", "ran"], 125, ["/no/such/dir/x", "writable"]),
    (["run", "--record", "/no/such/dir/x", "--", "echo", "ran"], 125, ["/no/such/dir/x", "writable"]),
    (["run", "--user", "no-such-user", "--", "true"], 125, ["no user"]),
    (["run", "--suppressions", "/no/such/file", "--", "true"], 125, ["/no/such/file"]),
    (["attach"], 2, ["PIDs"]),
    (["attach", "--frob", "1"], 2, ["--frob", "--help"]),
    (["attach", "no-such-program"], 2, ["no-such-program"]),
    (["attach", "4194305"], 2, ["no such process"]),
    (["attach", "--cgroup", "/no/such/cgroup"], 2, ["not a cgroup"]),
    (["inspect", "4194305"], 2, ["no such process"]),
    (["report", "/etc/passwd"], 2, ["not a recording"]),
    (["export", "--format", "xml", "-o", "-", "/etc/passwd"], 2, ["perfetto"]),
])
def test_bad_input(arguments, status, words):
    assert_refused(tool(*arguments), status, *words)


@pytest.mark.parametrize("feature,remedy", [("BTF", "CONFIG_DEBUG_INFO_BTF"), ("tracefs", "mount"), ("perf events", "paranoid")])
def test_missing_kernel_feature(feature, remedy):
    environment = {**os.environ, "HEAPWARDEN_WITHOUT": feature}
    assert_refused(tool("run", "--", "echo", "ran", env=environment), 125, feature, remedy, "`inspect`")
    doctor = tool("doctor", env=environment)
    assert doctor.returncode == 1 and remedy in doctor.stdout
    assert tool("doctor").returncode == 0


def test_without_root():
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        copy, sample = shutil.copy(TOOL, directory), shutil.copy(ROOT / "tests/samples/version-1.hw", directory)

        def as_nobody(*arguments):
            return subprocess.run([copy, *arguments], user="nobody", capture_output=True, text=True)

        refusal = as_nobody("run", "--", "/bin/true")
        assert refusal.returncode == 125 and "privileges" in refusal.stderr and f"sudo {copy} run" in refusal.stderr
        assert "double-free" in as_nobody("report", sample).stdout


def test_truncated_program(lab, heap_bugs):
    program = shutil.copy(heap_bugs(), lab.directory / "half")
    os.truncate(program, 5000)
    assert_refused(tool("run", "--", program), 125, "truncated")


def test_32_bit_program(lab):
    (lab.directory / "wait.s").write_text(".globl _start\n_start: mov $29, %eax\nint $0x80\n")
    subprocess.run("as --32 wait.s -o wait.o && ld -m elf_i386 wait.o -o wait", shell=True, check=True, cwd=lab.directory)
    assert_refused(tool("run", "--", lab.directory / "wait"), 125, "32-bit")
    target = lab.start("./wait")
    assert_refused(tool("attach", target.pid), 2, "32-bit")
    report = lab.trace("run", ["timeout", "0.3", "./wait"])
    assert report.status == 124 and any("32-bit" in spot for spot in report.summary["blind_spots"]) and not target.has_ended()


@pytest.mark.parametrize("how", ["run", "attach"])
def test_stripped_static_program_is_a_blind_spot(lab, how):
    report = lab.trace(how, [compile_program(lab.directory / "bare", "heap_bugs.c", f"{STANDARD} -static -s"), "leaks"])
    assert report.status == 0 and "no findings" not in report.text
    spot, = report.summary["blind_spots"]
    assert "no allocator" in spot and "symbols" in spot


def test_run_passes_on_status_and_streams():
    result = tool("run", "--", "sh", "-c", "cat; exit 7", input="hello")
    assert (result.returncode, result.stdout) == (7, "hello") and "no findings" in result.stderr
    assert tool("run", "--", "sh", "-c", "kill -TERM $$").returncode == 128 + signal.SIGTERM
    assert tool("run", "--", "sh", "-c", "kill -INT $$").returncode == -signal.SIGINT


def test_the_target_starts_as_it_would_untraced():
    script = "ls /proc/$$/fd; grep -E '^Sig(Blk|Ign)' /proc/self/status; nice; ulimit -n; env | sort"
    assert tool("run", "--", "sh", "-c", script).stdout == subprocess.run(["sh", "-c", script], capture_output=True, text=True, input="").stdout


def test_run_forwards_signals(lab):
    tracer = lab.start_tool("run", "--", "sh", "-c", "trap 'exit 9' TERM; echo ready; read line")
    tracer.await_text(tracer.out, "ready")
    assert tracer.interrupt() == 9


def test_run_outlasts_its_duration():
    assert tool("run", "--duration", "100ms", "--", "sh", "-c", "sleep 1; exit 3").returncode == 3


def test_user():
    assert tool("run", "--user", "nobody", "--", "/usr/bin/id", "-un").stdout == "nobody\n"
    result = tool("run", "--", "/usr/bin/id", "-un", env={**os.environ, "SUDO_USER": "nobody"})
    assert result.stdout == "nobody\n" and "no findings" in result.stderr


def test_error_exitcode(heap_bugs, build):
    assert tool("run", "--error-exitcode", "42", "--", heap_bugs(), "twice").returncode == 42
    assert tool("run", "--error-exitcode", "42", "--", build("api_bugs.cc"), "repeated").returncode == 0


def test_repeats_are_counted(lab, build):
    report = lab.trace("run", [build("api_bugs.cc"), "repeated"])
    assert report.only("api-mismatch") and report.summary["counts"][0]["count"] == 5 and "seen 5 times" in report.text


@pytest.mark.parametrize("text,is_suppressed", [
    ("double-free:first_drop\n", True), ("\ufeff# known\r\n\r\n  *  :  ^twi*e$ \r\n", True), ("double-free:heap_bugs.c # why", True),
    ("leak:first_drop\n", False), ("double-free:^wice\n", False)])
def test_suppressions(lab, heap_bugs, text, is_suppressed):
    (lab.directory / "known").write_text(text)
    report = lab.trace("attach", [heap_bugs(), "twice"], ["--suppressions", "known"])
    assert (report.summary["suppressed"], report.tool_status) == ((1, 0) if is_suppressed else (0, 1))


def test_bad_suppression_names_its_line(lab):
    (lab.directory / "known").write_text("leak:a\n\nlaek:b\n")
    assert_refused(tool("run", "--suppressions", lab.directory / "known", "--", "true"), 125, "known:3", "laek")


@pytest.mark.parametrize("content,words", [(b"#" * (1 << 21), ["MiB"]), ("leak:a".encode("utf-16"), ["UTF-8"])], ids=["large", "UTF-16"])
@pytest.mark.parametrize("command,option", [("inspect", "--suppressions"), ("watch", "--config")])
def test_unfit_typed_file(lab, new_cgroup, command, option, content, words):
    (lab.directory / "typed").write_bytes(content)
    scope = [lab.start("cat").pid] if command == "inspect" else ["--cgroup", new_cgroup()[0]]
    assert_refused(tool(command, option, lab.directory / "typed", *scope), 2, "typed", *words)


def test_cgroup(lab, heap_bugs, new_cgroup):
    cgroup, enter = new_cgroup()
    early, outsider = lab.start_ready(*enter, heap_bugs(), "twice"), lab.start_ready(heap_bugs(), "global")
    tracer = lab.start_tool("attach", "--cgroup", cgroup)
    newcomer = lab.start_ready(*enter, "sh", "-c", f"echo ready; read line; {heap_bugs()} interior </dev/null; read line")
    wait_until(lambda: breakpoints_in(newcomer.pid), "the newcomer to be found")
    for target in (early, outsider):
        target.send_line()
        target.wait()
    # The tracer reports this only after it has finished attaching to the newcomer.
    tracer.await_text(tracer.out, "double-free")
    newcomer.send_line()
    tracer.await_text(tracer.out, "invalid-free")
    assert tracer.interrupt() == 1
    assert [(finding["kind"], finding.get("region")) for finding in tracer.report().findings] == [("double-free", None), ("invalid-free", "interior")]


def test_another_pid_namespace(lab, heap_bugs, hangs):
    assert lab.trace("run", ["unshare", "-pf", heap_bugs(), "twice"]).only("double-free")
    blocked = lab.trace_hang("attach", ["sh", "-c", f"echo ready; read x; unshare -pf {hangs} lock_order </dev/null"], "deadlock",
                             ["--hang-timeout", "300ms"]).only("deadlock")["blocked"]
    assert len(blocked) == 2


def test_top(lab, heap_bugs):
    _, tracer = lab.begin("attach", [heap_bugs(), "grows"], ["--top", "200ms"])
    tracer.await_text(tracer.out, "leak_large")
    assert tracer.interrupt() == 0 and "Growing" in tracer.out.read_text()


def test_colour(heap_bugs):
    assert "\x1b[1;31mheapwarden: ERROR" in on_terminal("run", "--", heap_bugs(), "twice")
    assert "\x1b" not in on_terminal("run", "--", heap_bugs(), "twice", NO_COLOR="1")


def test_hostile_names_stay_text(lab, heap_bugs):
    program = os.fsencode(lab.directory) + b'/a\x1b[2J"\xff'
    shutil.copy(heap_bugs(), program)
    result = tool("run", "--json", "-", "--", os.fsdecode(program), "twice")
    assert "\x1b" not in result.stdout + result.stderr
    assert Report(result.stdout.replace("ready\n", "")).only("double-free")["process"] == 'a\\x1b[2J"\\xff'

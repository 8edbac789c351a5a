"""Reports quote source lines. A target names the files, and must not get root's rights that way."""

import os
import shutil
import signal
import subprocess

import pytest

from harness import AS_NOBODY, PYTHON, tool, wait_until

SECRET = "PASSWORD = 'only root knows this'"
GROUP = 65533
TWICE = """#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(void) {
    void *block = malloc(200);
    puts("ready"), fflush(stdout), getchar();
    free(block);
%s
    free(block); /* the second free */
}
"""
# Its last line seems to be the first of the file that the argument names.
IMPOSTOR = """import ctypes, os, sys
libc = ctypes.CDLL(None)
if sys.argv[2:] == ["drop"]:
    os.setgroups([]), os.setgid(65534), os.setuid(65534)
exec(compile(sys.stdin.readline().strip() or "ctypes.string_at(8)", sys.argv[1], "exec"))
"""


def build_twice(directory, claimed_file=None, flags=()):
    (directory / "twice.c").write_text(TWICE % (f'#line 1 "{claimed_file}"' if claimed_file else ""))
    subprocess.run(["gcc", "-g", "-w", *flags, directory / "twice.c", "-o", directory / "twice"], check=True)
    return directory / "twice"


@pytest.fixture
def secret(open_directory):
    """Only root and one group can read it."""
    path = open_directory / "settings.py"
    path.write_text(SECRET + "\n")
    os.chown(path, 0, GROUP)
    path.chmod(0o640)
    return path


@pytest.fixture
def impostor(open_directory, secret):
    (open_directory / "impostor.py").write_text(IMPOSTOR)
    return [PYTHON, open_directory / "impostor.py", secret]


@pytest.mark.parametrize("user,is_shown", [([], True), (AS_NOBODY, False), ([*AS_NOBODY[:-1], f"--groups={GROUP}"], True)],
                         ids=["root", "nobody", "group"])
def test_debug_information_gets_its_users_rights(lab, open_directory, secret, user, is_shown):
    text = lab.trace("run", [*user, build_twice(open_directory, secret)]).text
    assert "settings.py:1" in text and (SECRET in text) == is_shown


@pytest.mark.parametrize("drops_root", [False, True])
def test_a_code_object_gets_the_rights_that_its_process_had_last(lab, impostor, drops_root):
    text = lab.trace("run", [*impostor, *["drop"] * drops_root], ["--own", "settings.py"]).text
    assert "at settings.py:1" in text and (SECRET in text) != drops_root


@pytest.mark.parametrize("drops_root", [False, True])
def test_a_profile_gets_those_rights_too(lab, open_directory, impostor, drops_root):
    (open_directory / "impostor.py").write_text(IMPOSTOR.replace("ctypes.string_at(8)", "libc.malloc(50 << 20); os._exit(0)"))
    text = lab.trace("run", [*impostor, *["drop"] * drops_root], ["--own", "settings.py", "--leaks"]).text
    assert "settings.py:1" in text and (SECRET in text) != drops_root


@pytest.mark.parametrize("user", [[], AS_NOBODY], ids=["root", "nobody"])
def test_the_agents_log(lab, watch, open_directory, secret, user):
    (open_directory / "null.c").write_text(f'#line 1 "{secret}"\nint main(void) {{ return *(volatile int *)0; }}\n')
    program = open_directory / "null"
    subprocess.run(["gcc", "-g", open_directory / "null.c", "-o", program], check=True)
    agent = watch("--budget", 0)
    agent.launch(*user, program)
    wait_until(lambda: "at settings.py:1" in agent.out.read_text(), "the crash")
    assert (SECRET in agent.out.read_text()) == (not user)


@pytest.mark.parametrize("drops_root", [False, True])
def test_a_process_that_is_gone_before_the_tracer_looks(lab, secret, drops_root):
    (lab.directory / "null.c").write_text(f"""int main(void) {{
        puts("ready"), fflush(0), getchar(), setuid({65534 if drops_root else 0});
        #line 1 "{secret}"
        return *(volatile int *)0;
    }}""")
    subprocess.run(["gcc", "-g", "-w", "-include", "stdio.h", "-include", "unistd.h", "null.c"], cwd=lab.directory, check=True)
    target = lab.start_ready("./a.out")
    tracer = lab.start_tool("attach", target.pid)
    tracer.popen.send_signal(signal.SIGSTOP)
    target.send_line()
    assert target.wait() == 128 + signal.SIGSEGV
    tracer.popen.send_signal(signal.SIGCONT)
    assert tracer.wait() == 1
    assert "at settings.py:1" in tracer.out.read_text() and (SECRET in tracer.out.read_text()) != drops_root


def test_a_recording_is_not_believed(lab, open_directory, secret):
    lab.trace("run", [build_twice(open_directory, secret)], ["--record", "trace.hw"])

    def is_quoted(*options):
        result = tool("report", "--html", "-", *options, lab.directory / "trace.hw")
        assert "settings.py:1" in result.stderr and (SECRET in result.stdout) == (SECRET in result.stderr)
        return SECRET in result.stdout

    assert not is_quoted() and is_quoted("--user", "root")


def dump_core(directory, *argv, first="echo"):
    subprocess.run(["gdb", "-nx", "-batch", "-readnever", "-ex", "run", "-ex", first, "-ex", "gcore core", "--args", *argv],
                   cwd=directory, capture_output=True, stdin=subprocess.DEVNULL, check=True)
    return directory / "core"


def test_a_core_is_not_believed(lab, impostor):
    core = dump_core(lab.directory, *impostor)
    text = tool("inspect", "--core", core).stdout
    assert "at settings.py:1" in text and SECRET not in text
    assert SECRET in tool("inspect", "--core", core, "--user", "root").stdout


@pytest.mark.parametrize("mode", [0o644, 0o600], ids=["public", "root-only"])
def test_a_core_gets_no_bytes_from_a_file_of_roots(lab, open_directory, mode):
    """The abort message lies in a mapped file, which the core names but does not hold."""
    (open_directory / "message").write_bytes(b"1234free(): only root knows this".ljust(4096, b"\0"))
    (lab.directory / "mapper.c").write_text(f"""#include <fcntl.h>
        #include <stdlib.h>
        #include <sys/mman.h>
        void *mapped;
        int main(void) {{
            mapped = mmap(0, 4096, PROT_READ, MAP_PRIVATE, open("{open_directory}/message", O_RDONLY), 0);
            void *block = malloc(200);
            free(block);
            free(block);
        }}""")
    subprocess.run(["gcc", "-w", "mapper.c", "-o", "mapper"], cwd=lab.directory, check=True)
    core = dump_core(lab.directory, "./mapper", first="set {long}&__abort_msg = {long}&mapped")
    (open_directory / "message").chmod(mode)
    assert ("only root knows this" in tool("inspect", "--core", core).stdout) == (mode == 0o644)


def test_another_root_has_its_own_lines(lab, open_directory):
    root = lab.directory / "root"
    inside = root / open_directory.relative_to("/")
    inside.mkdir(parents=True)
    (inside / "twice.c").write_text("the line of the container\n" * 20)
    shutil.copy(build_twice(open_directory, flags=["-static"]), root / "twice")
    text = lab.trace("attach", ["chroot", root, "/twice"]).text
    assert "the line of the container" in text and "the second free" not in text


@pytest.mark.parametrize("change", ["none", "edited", "replaced by an older file", "fifo", "link to a device"])
def test_a_file_that_changes_after_the_build(lab, open_directory, change):
    source, older = open_directory / "twice.c", open_directory / "older.c"
    older.write_text("another text\n" * 20)
    program = build_twice(open_directory)
    target = lab.start_ready(program)
    tracer = lab.start_tool("attach", "--record", "trace.hw", target.pid)
    if change == "edited":
        source.write_text("another text\n" * 20)
    elif change == "replaced by an older file":
        older.rename(source)
    elif change != "none":
        source.unlink()
        os.mkfifo(source) if change == "fifo" else source.symlink_to("/dev/zero")
    target.send_line()
    assert tracer.wait() == 1
    for text in (tracer.out.read_text(), tool("report", lab.directory / "trace.hw").stdout):
        assert "at twice.c:9" in text and "another text" not in text
        assert ("the second free" in text) == (change == "none")


def test_a_script_that_changes_after_the_start(lab, open_directory):
    script = open_directory / "script.py"
    script.write_text("import ctypes\nprint('ready', flush=True)\ninput()\nctypes.string_at(8)\n")
    target = lab.start_ready(PYTHON, script)
    tracer = lab.start_tool("attach", target.pid)
    script.write_text("another text\n" * 20)
    target.send_line()
    assert tracer.wait() == 1
    assert "at script.py:4" in tracer.out.read_text() and "another text" not in tracer.out.read_text()

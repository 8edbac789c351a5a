"""Each way to install it, built from a clone, catches a bug outside the checkout."""

import os
import pty
import re
import select
import shutil
import subprocess

import pytest

from harness import PATIENCE, PYTHON, ROOT, TOOL, compile_program, passes_through, show_blind_spots, Report
from conftest import STANDARD
from agents import free_port, get

pytestmark = pytest.mark.xdist_group("clone")


def build_environment():
    """The default flags take four times as long, so only .ci/run uses them. This is the one build without assertions."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAKE") and name != "ASSERTIONS"}
    flags = {} if "PACKAGES_AS_RELEASED" in os.environ else {"CFLAGS": "-O0"}
    return {**environment, **flags, "WERROR": "-Werror"}


def make(clone, *arguments):
    return subprocess.check_output(["make", "-s", "-j2", *arguments], cwd=clone, env=build_environment(), text=True)


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """Of the working tree as git would commit it, so that a file that is ignored by mistake is missed."""
    origin = tmp_path_factory.mktemp("origin")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", f"--git-dir={origin}", f"--work-tree={ROOT}"]
    subprocess.run(["git", "init", "-q", "--bare", origin], check=True)
    for arguments in (["add", "-A"], ["commit", "-qm", "tree"]):
        subprocess.run([*git, *arguments], cwd=ROOT, check=True)
    return origin


@pytest.fixture(scope="module")
def clone(tmp_path_factory, origin):
    clone = tmp_path_factory.mktemp("clone")
    subprocess.run(["git", "clone", "-q", origin, clone], check=True)
    make(clone)
    return clone


@pytest.fixture(scope="module")
def prefix(tmp_path_factory, clone):
    prefix = tmp_path_factory.mktemp("prefix")
    make(clone, "install", f"PREFIX={prefix}")
    return prefix


def assert_catches_a_bug(*argv):
    result = subprocess.run([*argv, "twice"], input="\n", capture_output=True, text=True, cwd="/")
    finding = Report(result.stdout.replace("ready\n", "")).only("double-free")
    assert passes_through(finding["free_stack"], "first_drop") and finding["stack"][1]["file"].endswith("heap_bugs.c")


def test_clone(clone, heap_bugs):
    assert_catches_a_bug(clone / "build/heapwarden", "run", "--json=-", heap_bugs())


def test_the_demo(clone):
    demo = subprocess.run([clone / "scripts/demo"], env=build_environment(), capture_output=True, text=True)
    show_blind_spots(demo.stderr)
    assert demo.returncode == 0 and "allocator-mismatch" in demo.stderr and "tcmalloc came in when" in demo.stderr


@pytest.fixture(scope="module")
def assert_explains_the_demo(tmp_path_factory):
    directory, case = tmp_path_factory.mktemp("demo"), ROOT / "tests/cases/heap-late-tcmalloc"
    shutil.copy(case / "train.py", directory)
    compile_program(directory / "libhelper.so", case / "helper.cc", "-shared -fPIC -Wl,-z,now")
    compile_program(directory / "libengine.so", case / "engine.cc", "-shared -fPIC -fno-sized-deallocation -Wl,--no-as-needed -ltcmalloc_minimal")

    def check(program):
        result = subprocess.run([program, "run", "--", PYTHON, "train.py"], cwd=directory, input="", capture_output=True, text=True, timeout=PATIENCE)
        show_blind_spots(result.stderr)
        assert "ERROR: allocator-mismatch" in result.stderr and "tcmalloc came in when" in result.stderr

    return check


def test_install(prefix, heap_bugs):
    assert_catches_a_bug(prefix / "bin/heapwarden", "run", "--json=-", heap_bugs())


def test_deb(tmp_path, clone, assert_explains_the_demo):
    package = clone / make(clone, "deb").split()[-1]
    subprocess.run(["dpkg", "--dry-run", "-i", package], check=True)
    subprocess.run(["dpkg", "-x", package, tmp_path], check=True)
    assert "libbpf1" in subprocess.check_output(["dpkg", "-f", package, "Depends"], text=True)
    assert_explains_the_demo(tmp_path / "usr/bin/heapwarden")


@pytest.fixture(scope="module")
def static(clone):
    make(clone, "static")
    return clone / "build/heapwarden-static"


def test_static(tmp_path, static, assert_explains_the_demo):
    assert_explains_the_demo(shutil.copy(static, tmp_path))


def pip_install(directory, source, **environment):
    """Into a virtual environment that sees Debian's pip, setuptools and pytest."""
    subprocess.run([PYTHON, "-m", "venv", "--system-site-packages", "--without-pip", directory], check=True)
    return subprocess.run([directory / "bin/python", "-m", "pip", "install", "--no-index", "--no-build-isolation", "--no-cache-dir", source],
                          env={**build_environment(), **environment}, cwd="/", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def assert_has_the_plugin(environment):
    """Neither the plugin nor its program is named, and the environment is not on PATH."""
    (environment / "test_it.py").write_text("import ctypes\ndef test_it(): ctypes.string_at(8)\n")
    result = subprocess.run([environment / "bin/python", "-m", "pytest", "--heapwarden", "test_it.py"], cwd=environment, capture_output=True, text=True,
                            timeout=PATIENCE)
    assert result.returncode == 1 and "FAILED test_it.py::test_it - crash: " in result.stdout


def test_wheel(tmp_path, clone, static, assert_explains_the_demo):
    make(clone, "wheel")
    version = (clone / "VERSION").read_text().strip()
    installed = pip_install(tmp_path, clone / f"build/heapwarden-{version}-py3-none-manylinux2014_{os.uname().machine}.whl")
    assert installed.returncode == 0, installed.stdout
    assert (tmp_path / "bin/heapwarden").read_bytes() == static.read_bytes()
    assert_explains_the_demo(tmp_path / "bin/heapwarden")
    assert_has_the_plugin(tmp_path)


@pytest.mark.skipif("PIP_FROM_GIT" not in os.environ, reason="it builds everything once more; `make test-pip` runs it")
def test_pip_with_a_git_url(tmp_path, origin, assert_explains_the_demo):
    installed = pip_install(tmp_path, f"git+file://{origin}")
    assert installed.returncode == 0, installed.stdout
    assert_explains_the_demo(tmp_path / "bin/heapwarden")
    assert_has_the_plugin(tmp_path)


def test_pip_names_what_the_build_needs(tmp_path, origin):
    installed = pip_install(tmp_path, f"git+file://{origin}", CLANG="missing-clang")
    assert installed.returncode != 0 and re.search(r"sudo apt-get install .*\bclang .*libbpf-dev", installed.stdout)


def test_static_in_a_root_without_libraries(tmp_path, static):
    shutil.copy(static, tmp_path / "heapwarden")
    compile_program(tmp_path / "target", "heap_bugs.c", f"{STANDARD} -static")
    tmp_path.chmod(0o755)
    for directory in ("proc", "sys", "etc"):
        (tmp_path / directory).mkdir()
    (tmp_path / "etc/passwd").write_text("worker:x:1234:1234::/:\n")
    (tmp_path / "etc/nsswitch.conf").write_text("passwd: sss\ngroup: sss\n")
    enter = f'cd {tmp_path} && mount --rbind /proc proc && mount --rbind /sys sys && exec chroot . "$@"'
    assert_catches_a_bug("unshare", "-m", "sh", "-c", enter, "sh", "/heapwarden", "run", "--json=-", "--user=worker", "/target")


def test_static_runs_a_replica_beside_a_program_with_a_fixed_address(tmp_path, static):
    target = compile_program(tmp_path / "target", "jemalloc_controls.c", "-no-pie -ljemalloc")
    result = subprocess.run([static, "run", "--json=-", target, "write"], capture_output=True, text=True, timeout=PATIENCE)
    assert Report(result.stdout).kinds == ["use-after-free"], result.stderr


def test_static_serves_metrics(lab, static, new_cgroup):
    port = free_port()
    agent = lab.start(static, "watch", "--cgroup", new_cgroup()[0], "--listen", port)
    agent.await_text(agent.err, "tracing")
    assert b"heapwarden_events_total" in get(port, "/metrics") and agent.interrupt() == 0


def test_man_page_and_manual_have_every_command_and_option(prefix):
    page = subprocess.run(["man", "--warnings", "-M", prefix / "share/man", "heapwarden"], capture_output=True, text=True, check=True)
    manual = (prefix / "share/doc/heapwarden/docs/commands.md").read_text()
    commands = re.findall(r"^  (\w+)", subprocess.check_output([TOOL, "--help"], text=True), re.MULTILINE)
    assert page.stderr == "" and len(commands) == 8
    for command in commands:
        assert re.search(rf"^ +{command}\b", page.stdout, re.MULTILINE)
        options = re.findall(r"^  (?:-[^h], )?(--[\w-]+)", subprocess.check_output([TOOL, command, "--help"], text=True), re.MULTILINE)
        assert options or command == "doctor"
        assert [option for option in options if not re.search(rf"`{option}[ `]", manual)] == []
        assert [option for option in options if not re.search(rf"^ +{option}\s", page.stdout, re.MULTILINE)] == []


@pytest.mark.parametrize("typed,completed", [("ins", "inspect"), ("run --gu", "run --guard"), ("export --format fo", "export --format folded")])
@pytest.mark.parametrize("shell,setup", [
    ("bash --norc", ". {}/share/bash-completion/completions/heapwarden"),
    ("zsh -f", "fpath=({}/share/zsh/site-functions $fpath); autoload compinit; compinit -uD")], ids=["bash", "zsh"])
def test_completion(prefix, shell, setup, typed, completed):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(["setsid", "-cw", *shell.split()], stdin=theirs, stdout=theirs, stderr=theirs,
                               env={"PATH": f"{prefix}/bin:/usr/bin:/bin", "TERM": "xterm", "HOME": str(prefix)})

    def answer_to(keys):
        os.write(ours, keys.encode())
        screen = b""
        while not (answer := re.search(rb"<<([^%]*)>>", screen)):
            assert select.select([ours], [], [], PATIENCE)[0], screen
            screen += os.read(ours, 4096)
        return answer[1].decode()

    try:
        answer_to(f"{setup.format(prefix)}; say() {{ printf '<<%s>>' \"$*\"; }}; bindkey -e; say\n")
        assert answer_to(f"heapwarden {typed}\t\x01say \n") == f"heapwarden {completed}"
    finally:
        os.close(ours)
        os.close(theirs)
        process.wait(PATIENCE)

"""Output files: the caller's rights under sudo, and nothing overwritten by mistake."""

import os
import shutil

import pytest

from harness import Report, tool

NOBODY = 65534
UNDER_SUDO = {"SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY)}
PRECIOUS = "what was there before\n" * 1000
# Each command line ends with the option that takes the output.
WRITERS = [["run", "--json"], ["run", "--sarif"], ["run", "--write-suppressions"], ["run", "--record"],
           ["report", "--html"], ["export", "--format", "folded", "-o"]]


def sudo_tool(*arguments, **options):
    return tool(*arguments, env={**os.environ, **UNDER_SUDO}, **options)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("outputs") / "true.hw"
    assert tool("run", "--record", path, "--", "true").returncode == 0
    return path


@pytest.fixture
def root_only(open_directory):
    path = open_directory / "root-only"
    path.write_text(PRECIOUS)
    path.chmod(0o600)
    return path


@pytest.mark.parametrize("writer", WRITERS, ids=lambda writer: writer[-1])
def test_sudo_lends_no_rights_to_a_link(open_directory, root_only, recording, writer):
    (open_directory / "link").symlink_to(root_only)
    result = sudo_tool(*writer, open_directory / "link", "--", "true" if writer[0] == "run" else recording)
    assert root_only.read_text() == PRECIOUS
    assert result.returncode in (2, 125) and "Permission denied" in result.stderr and "your own rights" in result.stderr


def test_sudo_creates_no_file_in_a_directory_of_roots(open_directory, recording):
    (open_directory / "roots").mkdir(0o755)
    (open_directory / "link").symlink_to("roots/new")
    assert sudo_tool("report", "--json", open_directory / "link", recording).returncode == 2
    assert sudo_tool("watch", "--check", "--spool", open_directory / "roots").returncode == 2
    assert list((open_directory / "roots").iterdir()) == []


@pytest.mark.parametrize("option", ["--suppressions", "--allocator"])
def test_sudo_lends_no_rights_to_a_linked_input(open_directory, root_only, option):
    (open_directory / "link").symlink_to(root_only)
    result = sudo_tool("run", option, open_directory / "link", "--", "true")
    assert result.returncode == 125 and "Permission denied" in result.stderr


def test_sudo_writes_to_its_own_streams(recording):
    assert Report(sudo_tool("report", "--json", "/dev/stderr", recording).stderr).summary


@pytest.mark.parametrize("arguments", [
    "inspect --json X --core X", "memory --sarif link --core X", "report --html X X", "report --json X --diff X X",
    "run --json X --sarif hard-link -- true", "run --record X --json ./X -- true", "run --json X --suppressions X -- true",
    "run --json X --allocator X -- true", "run --json X -- ./X", "watch --check --json X --token-file X",
    "run --json new --record dangling -- true"])
def test_an_output_is_a_file_of_its_own(lab, arguments):
    (lab.directory / "X").write_text(PRECIOUS)
    os.link(lab.directory / "X", lab.directory / "hard-link")
    (lab.directory / "link").symlink_to("X")
    (lab.directory / "dangling").symlink_to("new")
    result = tool(*arguments.split(), cwd=lab.directory)
    assert result.returncode in (2, 125) and "would overwrite" in result.stderr
    assert (lab.directory / "X").read_text() == PRECIOUS and not (lab.directory / "new").exists()


def test_outputs_may_share_a_device(recording):
    assert tool("report", "--json", "/dev/null", "--sarif", "/dev/null", recording).returncode == 0


@pytest.mark.parametrize("arguments", [
    "run --json a --sarif b --write-suppressions c --record missing/d -- true",
    "run --json a --record b --sarif c -- ./truncated",
    "report --json a --sarif b --write-suppressions c cut.hw"])
def test_a_command_that_fails_to_start_keeps_earlier_results(lab, recording, arguments):
    for name in "abc":
        (lab.directory / name).write_text(PRECIOUS)
    shutil.copy("/bin/true", lab.directory / "truncated")
    os.truncate(lab.directory / "truncated", 2000)
    (lab.directory / "cut.hw").write_bytes(recording.read_bytes()[:40])
    assert tool(*arguments.split(), cwd=lab.directory).returncode in (2, 125)
    assert [(lab.directory / name).read_text() == PRECIOUS for name in "abc"] == [True] * 3


def test_a_command_that_starts_replaces_longer_results(lab):
    for name in "abc":
        (lab.directory / name).write_text(PRECIOUS * 10)
    assert tool(*"run --json a --record b --write-suppressions c -- true".split(), cwd=lab.directory).returncode == 0
    assert tool("report", lab.directory / "b").returncode == 0
    assert not any(b"there before" in (lab.directory / name).read_bytes() for name in "abc")

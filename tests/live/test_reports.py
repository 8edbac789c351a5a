"""What a reader gets first: origins, comparisons, SARIF, progress, and the manual's own commands."""

import json
import os
import re
import shutil
import subprocess

import pytest

from conftest import STANDARD
from harness import PYTHON, ROOT, TOOL, Report, on_terminal, replay, tool
from test_recordings import record

CRASH = ROOT / "examples/crash.py"
GROW = ROOT / "examples/grow.py"


def line_of(path, text):
    return 1 + next(number for number, line in enumerate(path.read_text().splitlines()) if text in line)


def test_a_double_free_through_ctypes_opens_with_the_users_line(lab):
    report = lab.trace("run", [PYTHON, CRASH])
    finding, line = report.only("double-free"), line_of(CRASH, "def close") + 1
    assert (finding["origin"]["file"], finding["origin"]["line"], finding["origin"]["calls"]) == (str(CRASH), line, "free")
    lines = report.text[report.text.index("heapwarden: ERROR"):].splitlines()
    assert f"crash.py:{line} in Buffer.close, calling free:  libc.free(self.data)" in lines[1] and "ffi" not in lines[0]
    assert len(lines) <= 30 and "frames in" in report.text


def test_options_change_the_text_and_not_the_finding(lab):
    recording = record(lab, PYTHON, CRASH)
    usual, corrected = replay(recording).only("double-free"), replay("--own", "_ctypes", recording).only("double-free")
    assert "_ctypes" in corrected["origin"]["module"] and corrected["fingerprint"] == usual["fingerprint"]
    whole = tool("report", "--full-stacks", recording).stdout
    assert "frames in" not in whole and "ffi_call" in whole and "_PyEval_EvalFrameDefault" in whole


@pytest.mark.parametrize("grouping,title", [("line", r"grow.py:\d+ in step"), ("function", "step in grow.py"), ("module", "grow.py$"),
                                            ("stack", r"grow.py:\d+ in step")])
def test_groupings(lab, grouping, title):
    lines = tool("report", "--group-by", grouping, record(lab, PYTHON, GROW, 50)).stdout.splitlines()
    assert lines[0].startswith("Heap profile") and re.search(rf"4\.[89] MiB  {title}|5\.\d MiB  {title}", lines[2])


def test_an_expected_blind_spot_is_told_once_and_only_where_it_matters(lab):
    clean = lab.trace("run", ["sh", "-c", f"{PYTHON} -c pass; {PYTHON} -c pass"])
    explained = lab.trace("run", [PYTHON, CRASH], ["--record", "crash.hw"])
    assert clean.text.count("pymalloc") == 1 and "1 blind spot" in clean.text
    assert "blind spot" not in explained.text and "pymalloc" in explained.summary["blind_spots"][0]
    export = tool("export", "--format", "folded", "-o", lab.directory / "folded", lab.directory / "crash.hw")
    assert export.returncode == 1 and re.fullmatch(r"heapwarden: the export is complete; .* 1 error finding.*\n", export.stderr)


def test_diff_shows_what_grew_though_lines_have_moved(lab):
    script = lab.directory / "job.py"
    text = "def load():\n    return bytearray(8 << 20)\ndef cache():\n    return bytearray(%d << 20)\nkept = load(), cache()\n"
    script.write_text(text % 1)
    before = record(lab, PYTHON, script)
    script.write_text("\n\n" + text % 5)
    after = record(lab, PYTHON, script)
    result = tool("report", "--diff", before, after)
    assert result.returncode == 0 and re.match(r" +\+4.0 MiB  job.py:6 in cache", result.stdout.splitlines()[1]) and "in load" not in result.stdout
    peak = replay("--diff", before, after).of_type("diff")[0]["peak_space"]
    assert peak["after"] - peak["before"] == pytest.approx(4 << 20, rel=0.01) and peak["grown"][0]["origin"]["function"] == "cache"
    assert replay("--diff", after, after).of_type("diff")[0]["peak_space"]["grown"] == []


def test_diff_shows_only_new_findings_also_after_a_rebuild(lab, heap_bugs, build):
    rebuilt = build("heap_bugs.c", f"{STANDARD} -O1")
    before, again = record(lab, heap_bugs(), "twice"), record(lab, rebuilt, "twice")
    more = record(lab, "sh", "-c", f"{rebuilt} twice; {rebuilt} interior </dev/null")
    assert replay(before).findings[0]["fingerprint"] != replay(again).findings[0]["fingerprint"]
    assert [tool("report", "--diff", before, after).returncode for after in (before, again, more)] == [0, 0, 1]
    assert replay("--diff", before, more).kinds == ["invalid-free"]
    assert "1 is gone; 1 came again" in tool("report", "--diff", more, before).stdout


def test_diff_warns_of_recordings_that_are_not_alike(lab):
    traced, surveyed = record(lab, PYTHON, CRASH), lab.directory / "memory.hw"
    tool("memory", "--record", surveyed, lab.start(PYTHON, GROW).pid)
    assert ["may mean nothing" in tool("report", "--diff", traced, after).stdout for after in (traced, surveyed)] == [False, True]


def test_diff_refuses_what_it_cannot_compare_and_overwrites_no_input(lab, heap_bugs):
    recording = record(lab, heap_bugs(), "twice")
    other, size = shutil.copy(recording, lab.directory / "other.hw"), recording.stat().st_size
    for arguments in (["--diff", recording], ["--diff", "missing.hw", recording], ["--diff", recording, "--html", recording, other],
                      ["--sarif", recording, recording]):
        result = tool("report", *arguments)
        assert result.returncode == 2 and "error" in result.stderr and recording.stat().st_size == size


def test_sarif(lab, hangs):
    (lab.directory / "my {jobs}").mkdir()
    shutil.copy(CRASH, lab.directory / "my {jobs}/crash.py")
    lab.trace("run", [PYTHON, "my {jobs}/crash.py"], ["--sarif", "live.sarif", "--record", "crash.hw"])
    lab.trace_hang("inspect", [hangs, "lock_order"], "deadlock", ["--record", "hang.hw", "--hang-timeout", "200ms"])
    live = json.loads((lab.directory / "live.sarif").read_text())
    both = tool("report", "--sarif", "-", "crash.hw", "hang.hw", cwd=lab.directory).stdout
    subprocess.run([ROOT / "build/deps/read-sarif"], input=both, text=True, check=True)
    if "SARIF_SCHEMA" in os.environ:
        import jsonschema
        with open(os.environ["SARIF_SCHEMA"]) as schema:
            jsonschema.validate(json.loads(both), json.load(schema), format_checker=jsonschema.FormatChecker())

    (run,) = json.loads(both)["runs"]
    crash, hang = run["results"]
    assert live["runs"][0]["results"] == [crash] and (crash["ruleId"], hang["ruleId"], crash["level"]) == ("double-free", "deadlock", "error")
    assert crash["locations"][0]["physicalLocation"] == {"artifactLocation": {"uri": "my%20%7Bjobs%7D/crash.py", "uriBaseId": "%SRCROOT%"},
                                                         "region": {"startLine": line_of(CRASH, "def close") + 1}}
    assert hang["locations"][0]["physicalLocation"]["artifactLocation"]["uri"].startswith("file:///")
    assert len(crash["stacks"]) >= 3 and "pymalloc" in run["invocations"][0]["toolExecutionNotifications"][0]["message"]["text"]


def test_progress_is_only_for_a_terminal(lab):
    progress = r"heapwarden: \d+ s, \d+ events, [\d.]+ MiB live, [\d.]+ MiB resident"
    target = lab.start(PYTHON, GROW)
    assert re.search(rf"\r\S*{progress}[^\n]*\r\x1b\[K", on_terminal("attach", "--duration", "1.5", target.pid))
    assert "resident" not in tool("attach", "--duration", "1.5", target.pid).stderr
    assert re.search(rf"(?m)^{progress}\r$", on_terminal("run", "--", PYTHON, GROW, 350))


def test_json_on_stdout_has_nothing_else(lab):
    assert Report(tool("report", "--json", "-", "--diff", *2 * [record(lab, PYTHON, CRASH)]).stdout).summary["suppressed"] == 1


@pytest.mark.xdist_group("manual")
@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/examples.md"])
def test_the_manuals_commands_give_what_it_shows(page):
    assert "```console" in (ROOT / page).read_text()
    result = subprocess.run([ROOT / "scripts/run-manual", "check", TOOL, ROOT / page], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

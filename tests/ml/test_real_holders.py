"""Holders in real PyTorch and Arrow, reached after they have grown."""

import pytest

from harness import TESTS, Report, from_conda, tool


@pytest.mark.parametrize("how,environment,path", [
    ("losses", "torch", "__main__.kept"),
    ("cache", "torch", "__main__.Encoder.width"),
    ("exceptions", "torch", "__main__.kept"),
    ("slices", "arrow", "__main__.kept"),
    ("batches", "torch", "__main__.kept"),
])
def test_the_first_line_names_the_holder_with_what_it_releases(lab, how, environment, path):
    target = lab.start_ready(from_conda(environment) / "bin/python", TESTS / "ml/keep_memory.py", how)
    report = lab.directory / "report.jsonl"
    text = tool("memory", "--json", report, target.pid).stdout
    target.send_line()
    target.await_text(target.out, "released")
    released = int(target.out.read_text().split()[-2])
    print(text, released)
    assert text.startswith(f"`{path}`")
    assert Report(report.read_text()).of_type("holder")[0]["bytes"] == pytest.approx(released, rel=0.1)

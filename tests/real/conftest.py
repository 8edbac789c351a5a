"""The options of `make test-real`, the total of its events, and how to repeat a test that has failed."""

import os
import shlex
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "live"))
os.environ.setdefault("PATIENCE", "3600")

from allocator_options import chance_for  # noqa: E402
from harness import Lab  # noqa: E402
from scheduling import pytest_configure  # noqa: E402, F401

LEAST_EVENTS = 200_000_000


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=1, help="chooses the allocators' options and the random programs")
    parser.addoption("--scale", type=float, default=1, help="multiplies the work of each program")


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    lab.close()


@pytest.fixture
def chance(request):
    seed, scale = request.config.getoption("seed"), request.config.getoption("scale")
    flags = shlex.quote(f'--seed {seed} --scale {scale} -k "{request.node.name}"')
    print(f"The seed is {seed}. To repeat this test: make test-real PYTEST_FLAGS={flags}")
    return chance_for(seed, request.node.name)


@pytest.fixture
def scaled(request):
    return lambda size: max(1, round(size * request.config.getoption("scale")))


def total_events(config):
    passed = config.pluginmanager.get_plugin("terminalreporter").stats.get("passed", [])
    return sum(value for report in passed for name, value in report.user_properties if name == "events")


def has_too_few_events(config):
    is_whole_suite = not config.getoption("keyword") and config.getoption("scale") >= 1 and not config.getoption("collectonly")
    return is_whole_suite and total_events(config) < LEAST_EVENTS


def pytest_sessionfinish(session):
    is_worker = hasattr(session.config, "workerinput")
    if not is_worker and has_too_few_events(session.config):
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.write_line(f"{total_events(config):,} events of real programs had no error, with seed {config.getoption('seed')}")
    if has_too_few_events(config):
        terminalreporter.write_line(f"FAILED: the whole suite must have {LEAST_EVENTS:,}", red=True)

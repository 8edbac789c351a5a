"""The hooks that let pytest-xdist run the live tests side by side.

Tracers on one host are not independent. The kernel removes probes under a global mutex, and meanwhile waits for every
paused thread (see src/probe/probe_lock.h). So a test that stops a tracer holds up all others, and a tracer that meets a new
library while another's probes are being removed can miss its pause. The tool then reports a blind spot.
"""

import contextlib
import signal

import pytest

from repeats import run_test
from sharing import COMPANIES, new_shared_directory, turn_on_the_machine

MARKERS = [
    "alone: needs a tracer to start at once, or the processors to itself, so no other test runs meanwhile",
    "disruptive: stops or kills a tracer, or lists the host's probes, so it runs only beside others that do",
    "strict: guards against harm, a false accusation or an unearned all-clear, so even a rare failure fails the run",
    "xdist_group(name): one worker runs all tests of the group, which share a costly fixture",
]


def pytest_configure(config):
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    is_worker = hasattr(config, "workerinput")
    if not is_worker:
        # A shell ignores these in its background jobs, and every worker and target would inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGQUIT, signal.SIG_DFL)
        resources = contextlib.ExitStack()
        resources.enter_context(new_shared_directory())
        config.add_cleanup(resources.close)


def company_of(test):
    return next((name for name in COMPANIES if test.get_closest_marker(name)), "ordinary")


def pytest_collection_modifyitems(items):
    """Each change of company empties the machine, so they stay together. Groups take long, so they start early."""
    items.sort(key=lambda test: (COMPANIES.index(company_of(test)), not test.get_closest_marker("xdist_group")))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    """Runs a test in its turn."""
    company = company_of(item)
    has_company = company == "ordinary" and hasattr(item.config, "workerinput")
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for report in run_test(item, nextitem, lambda: turn_on_the_machine(company), has_company):
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True

"""What pytest does during a traced session."""

# Debian's pluggy has no types.
# mypy: allow-untyped-decorators

from __future__ import annotations

import inspect
import os
from collections.abc import Generator
from typing import Any

import pytest

from .protocol import Failure, Request, Step, Test, ask

ALLOW_MARKER = "heapwarden_allow"
# It tells xdist's workers that their session is the traced one, and not one that a test has started.
WORKER_KEY = "heapwarden"
# What is reported as failed for a finding that belongs to no test.
NO_TEST = Test("heapwarden::session", ("heapwarden", None, "session"), "", "")


def describe(item: pytest.Item) -> Test:
    function = getattr(item, "function", None)
    code = getattr(inspect.unwrap(function), "__code__", None) if function else None
    # The tracer names a frame as the interpreter does, which knows a method's class from 3.11 on.
    file, name = (code.co_filename, getattr(code, "co_qualname", code.co_name)) if code else ("", "")
    allowed = frozenset(kind for marker in item.iter_markers(ALLOW_MARKER) for kind in marker.args)
    return Test(item.nodeid, item.location, file, name, allowed)


def fail(report: pytest.TestReport, failures: list[Failure]) -> None:
    """A finding counts even in a test that was skipped or is expected to fail."""
    if report.failed:
        report.sections.insert(0, ("The test's own failure", report.longreprtext))
    try:
        pytest.fail("\n\n".join(failure.text for failure in failures))
    except pytest.fail.Exception:
        exception = pytest.ExceptionInfo.from_current()
    # The first style shows only the text. It lacks the line for the short summary, which the second has.
    longrepr, summary = exception.getrepr(style="value", chain=False), exception.getrepr(style="native").reprcrash
    assert summary
    summary.path, summary.lineno, summary.message = report.location[0], (report.location[1] or 0) + 1, failures[0].headline
    longrepr.reprcrash = summary
    report.longrepr, report.outcome = longrepr, "failed"
    vars(report).pop("wasxfail", None)


def failure_for(problem: str) -> Failure:
    return Failure(f"not checked: {problem}", f"heapwarden: this session proves nothing: {problem}", None)


class Runner:
    """The hooks of every process in the session."""

    def __init__(self, address: str) -> None:
        self.address = address
        # A plugin such as pytest-forked runs these hooks in a child.
        self.pid = os.getpid()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, Any, None]:
        ask(self.address, Request(Step.BEGIN, self.pid, describe(item)))
        yield

    # This is the outermost wrapper, so that it has the last word after xfail.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        reply = ask(self.address, Request(Step.END if call.when == "teardown" else Step.CHECK, self.pid))
        if reply.problem and not item.session.shouldfail:
            item.session.shouldfail = "heapwarden cannot check the remaining tests"
            reply.failures.append(failure_for(reply.problem))
        if reply.failures:
            fail(report, reply.failures)


class Controller:
    """The hooks of the process that the user has started, which reports for all."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.remarks: list[str] = []
        self.nodeids: set[str] = set()  # of the tests that have a report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.nodeids.add(report.nodeid)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[WORKER_KEY] = True

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        if failures := ask(self.address, Request(Step.CRASHED, os.getpid(), nodeid=crashitem)).failures:
            fail(report, failures)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, None]:
        yield
        reply = ask(self.address, Request(Step.FINISH, os.getpid()))
        self.remarks = reply.remarks
        if reply.problem:
            reply.failures.append(failure_for(reply.problem))
        for test in dict.fromkeys(failure.test for failure in reply.failures):
            self.report_late(session, test or NO_TEST, [failure for failure in reply.failures if failure.test == test])

    def report_late(self, session: pytest.Session, test: Test, failures: list[Failure]) -> None:
        """Adds a report that belongs to none of a test's phases, as xdist does for a crash."""
        phase: Any = "heapwarden"
        report = pytest.TestReport(test.nodeid, test.location, {}, "passed", None, phase)
        fail(report, failures)
        # These two keep the line of progress in order.
        if test.nodeid not in self.nodeids:
            session.testscollected += 1
        if terminal := session.config.pluginmanager.get_plugin("terminalreporter"):
            terminal.ensure_newline()
        hook = session.config.hook
        hook.pytest_runtest_logstart(nodeid=test.nodeid, location=test.location)
        hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=test.nodeid, location=test.location)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.remarks:
            terminalreporter.section("heapwarden")
        for remark in self.remarks:
            terminalreporter.line(remark)

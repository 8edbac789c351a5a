"""When a test that has failed is run again.

There are two occasions. The first is a delay that the tool has reported, and that other tests' tracers can cause.

The second needs CONFIRM_FAILURES=1, which scripts/test sets. Each run of the whole suite has a few tests that meet a
stall of the machine or a heap layout that they did not foresee, and each time they are other ones. Such a *rare failure*
is printed in full, but does not fail the run. A failure counts as rare only if all of this holds:

- The test is not marked `strict`.
- It passes the next CONFIRMATIONS times.
- Those attempts have every outcome of the failed one. So a false or missed error, a wrong function for an error or for
  growth, and a crash of the tool or the target fail the run, however seldom they are.
- The run has no more than MOST_RARE_FAILURES.
"""

import os
from typing import NamedTuple

import pytest
from _pytest.runner import runtestprotocol

import outcomes

# What the tool says when other tracers have held it up.
DELAYS = ["the tracer did not answer in time", "it ended while the probes were being set up", "ran for a moment without probes"]
ATTEMPTS_AFTER_DELAYS = 3
CONFIRMATIONS = 2
MOST_RARE_FAILURES = 6


class Attempt(NamedTuple):
    reports: list
    outcomes: set

    @property
    def has_failed(self):
        return any(report.failed for report in self.reports)

    @property
    def has_passed(self):
        return all(report.passed for report in self.reports)

    @property
    def text(self):
        return "\n".join([*(report.longreprtext for report in self.reports if report.failed), self.reports[-1].capstderr])

    def note(self, name, value):
        """xdist passes a report's attributes on to the process that prints the summary."""
        for report in self.reports:
            setattr(report, name, value)


def run_once(item, nextitem, turn):
    item._report_sections.clear()
    outcomes.take()
    with turn():
        return Attempt(runtestprotocol(item, nextitem=nextitem, log=False), outcomes.take())


def run_past_delays(item, nextitem, turn, has_company):
    for number in range(ATTEMPTS_AFTER_DELAYS if has_company else 1):
        attempt = run_once(item, nextitem, turn)
        attempt.note("was_delayed", number > 0)
        if not (attempt.has_failed and any(delay in attempt.text for delay in DELAYS)):
            break
    return attempt


def run_test(item, nextitem, turn, has_company):
    """Returns the reports that count. Each attempt runs within `turn()`."""
    first = run_past_delays(item, nextitem, turn, has_company)
    if not first.has_failed or os.environ.get("CONFIRM_FAILURES") != "1" or item.get_closest_marker("strict"):
        return first.reports
    unexplained = first.outcomes
    for _ in range(CONFIRMATIONS):
        attempt = run_past_delays(item, nextitem, turn, has_company)
        if not attempt.has_passed:
            return first.reports
        unexplained = unexplained - attempt.outcomes
    if unexplained:
        for report in first.reports:
            report.sections.append(("It passed when it was repeated, but only the failed attempt had", "\n".join(sorted(unexplained))))
        return first.reports
    attempt.note("rare_failure", first.text)
    return attempt.reports


def passed_with(terminalreporter, note):
    return [report for report in terminalreporter.stats.get("passed", []) if getattr(report, note, None)]


def pytest_sessionfinish(session):
    terminalreporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if terminalreporter and len(passed_with(terminalreporter, "rare_failure")) > MOST_RARE_FAILURES:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    rare = passed_with(terminalreporter, "rare_failure")
    for report in rare:
        terminalreporter.section(f"rare failure: {report.nodeid}", sep="_", yellow=True)
        terminalreporter.write_line(report.rare_failure)
    for report in passed_with(terminalreporter, "was_delayed"):
        terminalreporter.write_line(f"repeated after a delay by other tracers: {report.nodeid}")
    for report in rare:
        terminalreporter.write_line(f"failed once, then passed {CONFIRMATIONS} times: {report.nodeid}", yellow=True)
    if len(rare) > MOST_RARE_FAILURES:
        terminalreporter.write_line(f"FAILED: {len(rare)} rare failures, where {MOST_RARE_FAILURES} are allowed", red=True)

"""Which test a finding belongs to.

That is the test which was running in the finding's process, or in an ancestor of that. But a leak is found after the
last test, and a write to a freed block whenever the block is next used. Those belong to the test whose function is on
the stack of their cause. A failure for a test that is over waits for the end of the session.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict

from .protocol import Failure, Test
from .tracer import Record


class Ledger:
    def __init__(self) -> None:
        self.running: dict[int, Test] = {}  # by the runner's pid
        self.runners: set[int] = set()
        self.warnings: dict[str, str] = {}  # their texts, by fingerprint
        self.failures: list[Failure] = []
        self._untold: list[Failure] = []
        self._tests_by_function: dict[tuple[str, str], list[Test]] = defaultdict(list)
        self._noticed_in_time: set[str] = set()  # fingerprints
        self._first_places: dict[str, str] = {}  # where each fingerprint was first met
        self._fingerprints: dict[str, set[str]] = defaultdict(set)  # of each test's latest run

    def begin(self, pid: int, test: Test) -> None:
        self.runners.add(pid)
        self.running[pid] = test
        self._fingerprints.pop(test.nodeid, None)
        self._tests_by_function[test.file, test.function].append(test)

    def take_failures_of(self, nodeid: str) -> list[Failure]:
        taken = [failure for failure in self._untold if failure.test and failure.test.nodeid == nodeid]
        self._untold = [failure for failure in self._untold if failure not in taken]
        return taken

    def take_all_failures(self) -> list[Failure]:
        taken, self._untold = self._untold, []
        return taken

    def add(self, occurrence: Record) -> None:
        finding = occurrence["finding"]
        test, notes = self._blame(occurrence)
        place = test.nodeid if test else "code outside the tests"
        fingerprint = finding["fingerprint"]
        first_place = self._first_places.setdefault(fingerprint, place)
        if fingerprint in self._fingerprints[place] or (test and finding["kind"] in test.allowed_kinds):
            return
        self._fingerprints[place].add(fingerprint)
        if first_place != place:
            notes.append(f"The stacks are those of its first occurrence, in {first_place}.")
        text = "\n\n".join(["\n".join(occurrence["text"]).strip(), *(f"  {note}" for note in notes)])
        if finding["severity"] == "error":
            failure = Failure(f"{finding['kind']}: {finding['message']}", text, test)
            self.failures.append(failure)
            self._untold.append(failure)
        else:
            self.warnings.setdefault(fingerprint, f"{text}\n\n  It arose in {place}.\n")

    def _blame(self, occurrence: Record) -> tuple[Test | None, list[str]]:
        """Returns the test, and what its reader should know about that choice."""
        running = self._running_in(occurrence["family"])
        finding = occurrence["finding"]
        may_be_late = occurrence.get("found_by_chance") or finding["kind"] == "leak"
        if not may_be_late:
            return running, []
        on_stack = self._tests_on(occurrence["cause"])
        # The stack is always that of the first occurrence. If that was noticed in time, so are the later ones.
        if running in on_stack:
            self._noticed_in_time.add(finding["fingerprint"])
        if finding["fingerprint"] in self._noticed_in_time:
            return running, []
        if on_stack:
            return as_one_test(on_stack), [f"It was noticed only later, during {running.nodeid}."] if running else []
        if running:
            return running, ["It was noticed during this test, but an earlier one may have done the damage."]
        return None, []

    def _running_in(self, family: list[int]) -> Test | None:
        runner = next((pid for pid in family if pid in self.runners), None)
        # An orphan's ancestors are not known. Without xdist there is only one runner that it can come from.
        if runner is None and family and len(self.runners) == 1:
            (runner,) = self.runners
        return self.running.get(runner) if runner else None

    def _tests_on(self, stack: list[Record]) -> list[Test]:
        """All the tests of the outermost test function on the stack, which has several if it takes parameters."""
        for frame in reversed(stack):
            if tests := self._tests_by_function.get((frame.get("file", ""), frame["function"])):
                return tests
        return []


def as_one_test(tests: list[Test]) -> Test:
    """A stack does not show a test's parameters, so they are left out of its name."""
    if len(set(tests)) == 1:
        return tests[0]
    path, separator, name = tests[0].nodeid.partition("::")
    file, line, title = tests[0].location
    return dataclasses.replace(tests[0], nodeid=path + separator + name.partition("[")[0],
                               location=(file, line, title.partition("[")[0]),
                               allowed_kinds=frozenset.intersection(*(test.allowed_kinds for test in tests)))

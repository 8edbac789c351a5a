"""What the tool has concluded during a test, and how processes have died. repeats.py compares them between attempts."""

import signal

FATAL_SIGNALS = {signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV, signal.SIGTRAP}
# Among smaller lines, chance decides which is the largest.
LEAST_GROWTH = 4 << 20

_seen = set()


def note_verdict(findings, is_final):
    """A report without errors is an all-clear only once it has its summary."""
    errors = sorted({(finding["kind"], finding.get("origin", {}).get("function", "")) for finding in findings if finding["severity"] == "error"})
    if errors or is_final:
        _seen.add(f"errors: {errors}")


def note_growth(lines):
    """The line that gets most of the blame."""
    largest = max(lines, key=lambda line: line["bytes"], default=None)
    if largest and largest["bytes"] >= LEAST_GROWTH:
        _seen.add(f"most growth: {largest.get('origin', {}).get('function', '')}")


def note_end(returncode):
    """A shell reports a child's signal as 128 plus its number."""
    if -returncode in FATAL_SIGNALS or returncode - 128 in FATAL_SIGNALS:
        _seen.add(f"a process ended with {returncode}")


def take():
    taken = set(_seen)
    _seen.clear()
    return taken

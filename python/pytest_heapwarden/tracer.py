"""The heapwarden process of a session. src/cli/checkpoints.h describes what it is asked, and what it answers."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

Record = dict[str, Any]


class Tracer:
    def __init__(self, command: list[str], on_occurrence: Callable[[Record], None]) -> None:
        self._on_occurrence = on_occurrence
        self._log = tempfile.TemporaryFile("w+", errors="replace")
        # In a process group of its own it outlasts Ctrl+C. It stays in the session, by which sudo remembers a password.
        self._process = subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                         stderr=self._log, preexec_fn=os.setpgrp)
        assert self._process.stdin and self._process.stdout
        self._questions, self._answers = self._process.stdin, self._process.stdout
        self._partial_line = b""
        self._answer: Record = {}
        self.has_ended = False
        self.has_summary = False
        self.lost = 0
        self.blind_spots: list[str] = []

    def fileno(self) -> int:
        return self._answers.fileno()

    def read(self) -> None:
        """Waits for output, and takes the records that it completes."""
        data = os.read(self.fileno(), 1 << 16)
        if not data:
            self.has_ended = True
            self._process.wait()
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for line in lines:
            self._take(json.loads(line))

    def _take(self, record: Record) -> None:
        if record["type"] == "occurrence":
            self._on_occurrence(record)
        elif record["type"] in ("checkpoint", "summary"):
            self.lost, self.blind_spots = record["lost"], record["blind_spots"]
            if record["type"] == "summary":
                self.has_summary = True
            else:
                self._answer = record

    def ask(self, question: str, pid: int) -> Record:
        """Returns the checkpoint, after all the occurrences before it. It is empty if the tracer has ended."""
        self._answer = {}
        with contextlib.suppress(BrokenPipeError):
            self._questions.write(f"{question} {pid}\n".encode())
        while not self._answer and not self.has_ended:
            self.read()
        return self._answer

    def finish(self) -> None:
        self._questions.close()
        while not self.has_ended:
            self.read()

    @property
    def has_finished_well(self) -> bool:
        return self.has_summary and self._process.returncode == 0

    def cause_of_end(self) -> str:
        """Its own words, or those of sudo, or else how it ended."""
        self._log.seek(0)
        lines = self._log.read().splitlines()
        if any(line.startswith("heapwarden: to run it as root: ") for line in lines):
            return f"tracing needs root. This runs only the tracer through sudo:\n  {command_with_sudo()}"
        errors = [line.removeprefix("heapwarden: error: ") for line in lines if line.startswith(("heapwarden: error: ", "sudo: "))]
        return "; ".join([f"the tracer {describe_end(self._process.returncode)}", *errors])


def command_with_sudo() -> str:
    return shlex.join([sys.executable, "-m", "pytest", "--heapwarden-sudo", *sys.argv[1:]])


def describe_end(returncode: int) -> str:
    return f"was killed by signal {-returncode}" if returncode < 0 else f"exited with status {returncode}"

"""The messages between pytest and its supervisor.

Each request has a connection of its own, so a test never sees a descriptor of ours, and may fork or close them all.
Both ends run the same code as the same user, and only that user can reach the socket, so the messages are pickles.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
# These names are bound now, because tests replace the modules' own, as pytest-socket does.
from pickle import dumps, load
from socket import AF_UNIX, socket

# It holds the socket's path in every process of a traced session.
ADDRESS_VARIABLE = "HEAPWARDEN_PYTEST_SUPERVISOR"


@dataclass(frozen=True)
class Test:
    nodeid: str
    location: tuple[str, int | None, str]  # as pytest has it
    file: str  # these two are those of the function's frames in a stack
    function: str
    allowed_kinds: frozenset[str] = frozenset()


class Step(enum.Enum):
    JOIN = enum.auto()  # a process has begun a session
    BEGIN = enum.auto()  # the runner is about to set a test up
    CHECK = enum.auto()  # a phase of that test is over
    END = enum.auto()  # its last phase is over
    CRASHED = enum.auto()  # the worker that ran a test has died
    FINISH = enum.auto()  # all tests have run


@dataclass(frozen=True)
class Request:
    step: Step
    pid: int  # the runner's
    test: Test | None = None  # for BEGIN
    nodeid: str = ""  # for CRASHED


@dataclass(frozen=True)
class Failure:
    """An error finding."""

    headline: str
    text: str
    test: Test | None  # None if it arose outside every test


@dataclass
class Reply:
    failures: list[Failure] = field(default_factory=list)
    problem: str = ""  # why the absence of findings proves nothing, if that is so
    remarks: list[str] = field(default_factory=list)  # for FINISH: warnings and blind spots


def ask(address: str, request: Request) -> Reply:
    try:
        with socket(AF_UNIX) as connection, connection.makefile("rb") as replies:
            # A test may have set a default timeout.
            connection.settimeout(None)
            connection.connect(address)
            connection.sendall(dumps(request))
            reply: Reply = load(replies)
            return reply
    except (OSError, EOFError) as error:
        return Reply(problem=f"the process that supervises this session does not answer: {error}")

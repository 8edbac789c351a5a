"""The plugin's entry point: its options, and the start of a traced session."""

# Debian's pluggy has no types.
# mypy: allow-untyped-decorators

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sysconfig
import threading
from collections.abc import Generator
from typing import Any

import pytest

from .hooks import ALLOW_MARKER, WORKER_KEY, Controller, Runner
from .protocol import ADDRESS_VARIABLE, Request, Step, ask
from .supervisor import fork_supervisor

# Whether this process has forked the supervisor. It is set once the session is known to be traced.
OWNS_SUPERVISOR = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("heapwarden")
    group.addoption("--heapwarden", action="store_true", help="trace the session, and fail the test in which a finding arises")
    group.addoption("--heapwarden-leaks", action="store_true", help="the same, and also fail for blocks that are lost")
    group.addoption("--heapwarden-sudo", action="store_true", help="the same, with the tracer run through sudo; the tests stay yours")
    group.addoption("--heapwarden-option", action="append", default=[], metavar="OPTION",
                    help="an option of `heapwarden attach`, as in --heapwarden-option=--suppressions=known.txt; may be repeated")
    group.addoption("--heapwarden-program", metavar="PATH", help="the heapwarden to run, in place of this environment's")


def is_wanted(options: argparse.Namespace) -> bool:
    return bool(options.heapwarden or options.heapwarden_leaks or options.heapwarden_sudo) and not options.help


def find_program(options: argparse.Namespace) -> str:
    """pytest is often run by its path, from an environment that is not on PATH."""
    name = options.heapwarden_program or "heapwarden"
    program = shutil.which(name, path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))
    if not program:
        raise pytest.UsageError(f"heapwarden: cannot find the program {name}; install its wheel, or give --heapwarden-program=PATH")
    return os.path.abspath(program)


def sudo_prefix(program: str) -> list[str]:
    """The tracer runs in the background, where sudo cannot ask for a password. So it gets to ask now."""
    if not shutil.which("sudo") or subprocess.run(["sudo", program, "--version"], stdout=subprocess.DEVNULL).returncode:
        raise pytest.UsageError(f"heapwarden: cannot run `sudo {program}`; allow that, or run pytest as root")
    return ["sudo", "--non-interactive"]


def start_supervisor(options: argparse.Namespace) -> None:
    if threading.active_count() > 1:
        raise pytest.UsageError("heapwarden: cannot fork a supervisor once there are threads; run pytest as a process of its own")
    program = find_program(options)
    prefix = sudo_prefix(program) if options.heapwarden_sudo and os.geteuid() != 0 else []
    leaks = ["--leaks=unreachable"] if options.heapwarden_leaks else []
    fork_supervisor([*prefix, program, "attach", "--checkpoints", *leaks, *options.heapwarden_option], options.heapwarden_leaks)


def ensure_tracing(config: pytest.Config, options: argparse.Namespace) -> None:
    """A worker of xdist, or a session that a test has started, is traced already. That is checked all the same."""
    if OWNS_SUPERVISOR in config.stash:
        return
    is_first = ADDRESS_VARIABLE not in os.environ
    if is_first:
        start_supervisor(options)
    if problem := ask(os.environ[ADDRESS_VARIABLE], Request(Step.JOIN, os.getpid())).problem:
        raise pytest.UsageError(f"heapwarden: {problem}")
    config.stash[OWNS_SUPERVISOR] = is_first


# This comes before pytest captures the output, and before a conftest.py imports the code under test.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, Any, None]:
    if is_wanted(early_config.known_args_namespace):
        ensure_tracing(early_config, early_config.known_args_namespace)
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{ALLOW_MARKER}(*kinds): findings of these kinds do not fail this test")
    if not is_wanted(config.option):
        return
    # If a conftest.py has loaded the plugin, the hook above was never called.
    ensure_tracing(config, config.option)
    address, owns_supervisor = os.environ[ADDRESS_VARIABLE], config.stash[OWNS_SUPERVISOR]
    is_worker = WORKER_KEY in getattr(config, "workerinput", {})
    if is_worker and owns_supervisor:
        raise pytest.UsageError("heapwarden: cannot trace a worker that this session has not started itself; use -n")
    if is_worker or owns_supervisor:
        config.pluginmanager.register(Runner(address), "heapwarden-runner")
    if owns_supervisor:
        config.pluginmanager.register(Controller(address), "heapwarden-controller")

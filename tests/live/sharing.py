"""What the pytest processes of one run have in common: the programs that they build, and the machine.

Both go through file locks in one directory. The first process makes it, and the workers of pytest-xdist inherit its name.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import tempfile
from pathlib import Path

VARIABLE = "SHARED_TEST_DIRECTORY"
# In the order in which they run. The first two leave the processors mostly idle, and scripts/test then has most to compile.
COMPANIES = ["alone", "disruptive", "ordinary"]


@contextlib.contextmanager
def new_shared_directory():
    with tempfile.TemporaryDirectory(prefix="heapwarden-tests-") as directory:
        os.environ[VARIABLE] = directory
        yield


@contextlib.contextmanager
def locked(name, operation=fcntl.LOCK_EX):
    with open(Path(os.environ[VARIABLE]) / f"{name}.lock", "w") as file:
        fcntl.flock(file, operation)
        yield


def built_once(key, build):
    """Returns a directory that `build(directory)` has filled. The first test to ask for a key builds, and the others wait.

    The key holds all that the result depends on. Nobody may change the directory afterwards: copy what you need to.
    """
    name = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
    directory = Path(os.environ[VARIABLE]) / name
    with locked(name):
        if not directory.exists():
            directory.mkdir()
            try:
                build(directory)
            except BaseException:
                shutil.rmtree(directory)
                raise
    return directory


@contextlib.contextmanager
def turn_on_the_machine(company):
    """Tests of one company run together, and never beside those of another. In the company "alone", they run one by one."""
    with contextlib.ExitStack() as turn:
        with locked("queue"):
            for other in COMPANIES:
                if other != company:
                    with locked(other):
                        pass
            turn.enter_context(locked(company, fcntl.LOCK_EX if company == "alone" else fcntl.LOCK_SH))
        yield

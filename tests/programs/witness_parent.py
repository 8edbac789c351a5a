"""witness_parent.py EXECUTABLE LOCK SIGNALS COMMAND...: runs a witness, and prints all that a parent can see of it."""

import fcntl
import json
import os
import resource
import signal
import subprocess
import sys


def is_locked(path):
    with open(path) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def is_busy(path):
    try:
        os.close(os.open(path, os.O_WRONLY))
    except OSError:
        return True
    return False


executable, lock, signals, *command = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
witness = int(child.stdout.readline())
print("ready", flush=True)
input()
seen = {"locked while alive": is_locked(lock), "signals": []}
for number in json.loads(signals):
    os.kill(witness, number)
    seen["signals"].append(child.stdout.readline())
child.stdin.write("\n")
child.stdin.flush()
# With WUNTRACED, a stop that the parent should not have seen would take the place of the exit status.
seen["status"] = os.waitpid(child.pid, os.WUNTRACED)[1]
seen.update(locked=is_locked(lock), busy=is_busy(executable), output=child.stdout.read(), errors=child.stderr.read(),
            pending=sorted(signal.sigpending()))
print(json.dumps(seen))

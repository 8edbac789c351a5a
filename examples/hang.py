"""Takes two locks in both orders."""

import threading
import time

accounts, audit_log = threading.Lock(), threading.Lock()


def transfer() -> None:
    with accounts:
        time.sleep(0.1)
        with audit_log:
            pass


def audit() -> None:
    with audit_log:
        time.sleep(0.1)
        with accounts:
            pass


threading.Thread(target=transfer).start()
audit()

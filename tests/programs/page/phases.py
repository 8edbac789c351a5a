"""Allocates early and late, and exits with status 3."""

import copy
import sys
import time

kept = []


def early():
    kept.append(bytearray(8 << 20))


def late():
    kept.append(copy.copy(kept[0]))
    kept.append(bytearray(16 << 20))


early()
time.sleep(1.5)
late()
time.sleep(0.3)
sys.exit(3)

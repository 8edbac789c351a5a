"""Waits for a child without reading what it writes."""

import subprocess

child = subprocess.Popen(["seq", "1000000"], stdout=subprocess.PIPE)
child.wait()

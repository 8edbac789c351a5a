"""A job whose merge needs far more memory than its tables. It prints `ready` and waits for a line first."""

import numpy
import pandas

print("ready", flush=True)
input()
random = numpy.random.default_rng(1)
orders = pandas.DataFrame({"customer": random.integers(0, 5000, 600_000), "amount": random.random(600_000)})
visits = pandas.DataFrame({"customer": random.integers(0, 5000, 100_000), "seconds": random.random(100_000)})
total = orders.merge(visits, on="customer").amount.sum()
print("done", flush=True)
input()

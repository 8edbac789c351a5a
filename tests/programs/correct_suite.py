"""A pytest suite that leaks nothing, and uses much of what an interpreter has to clean up at its exit."""

import asyncio
import concurrent.futures
import ctypes
import dataclasses
import decimal
import functools
import json
import multiprocessing
import pickle
import re
import sqlite3
import threading
import time

import numpy
import pytest


@dataclasses.dataclass
class Node:
    name: str
    others: list


@functools.lru_cache(maxsize=None)
def table(size):
    return numpy.arange(size * size, dtype=float).reshape(size, size) + numpy.eye(size)


@pytest.mark.parametrize("size", range(2, 12))
def test_arrays(size):
    rows = numpy.random.default_rng(size).normal(size=(size, 4))
    assert pickle.loads(pickle.dumps(rows)).sum() == pytest.approx(rows.sum())
    assert numpy.linalg.norm(table(size)[:2]) > 0


def test_cycles_and_classes():
    for number in range(300):
        node = Node(f"node {number}", [])
        node.others.append(node)
        assert type(f"Made{number}", (), {"node": node})().node is node


def test_libraries(tmp_path):
    with sqlite3.connect(tmp_path / "data") as database:
        assert database.execute("select 1").fetchall() == [(1,)]
    database.close()
    assert json.loads(json.dumps({"a": str(decimal.Decimal(1) / 4)})) == {"a": "0.25"}
    assert re.sub(r"\d+", "n", "a12") == "an" and ctypes.CDLL(None).abs(-1) == 1
    with pytest.raises(ZeroDivisionError):
        asyncio.run(asyncio.sleep(0, result=1 // int("0")))


def test_workers():
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert list(pool.map(abs, [-1, -2])) == [1, 2]
    child = multiprocessing.get_context("fork").Process(target=table, args=[3])
    child.start()
    child.join()


def test_a_daemon_thread_with_data():
    def hold():
        rows = [{"row": numpy.zeros(100)} for _ in range(2000)]
        ready.set()
        time.sleep(len(rows))

    ready = threading.Event()
    threading.Thread(target=hold, daemon=True).start()
    ready.wait()

"""Starts MongoDB on a socket in the current directory, loads it from several threads, and prints what it then holds."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pymongo

BATCH = 100


def load(collection, first):
    numbers = range(first, first + BATCH)
    collection.insert_many({"_id": n, "shop": n % 97, "text": "word " * (n % 30), "tags": [n % 3, n % 5]} for n in numbers)
    collection.update_many({"_id": {"$in": list(numbers[::4])}}, {"$push": {"tags": 7}})
    collection.delete_one({"_id": first})


with tempfile.TemporaryDirectory() as directory:
    socket = f"{directory}/mongod.sock"
    server = subprocess.Popen(["mongod", "--dbpath", directory, "--bind_ip", socket, "--unixSocketPrefix", directory, "--logpath", "mongod.log",
                               "--setParameter", f"tcmallocReleaseRate={os.environ.get('RELEASE_RATE', 0)}"], stdout=sys.stderr)
    while not os.path.exists(socket):
        try:
            raise SystemExit(f"mongod has ended with status {server.wait(0.2)}")
        except subprocess.TimeoutExpired:
            pass
    with pymongo.MongoClient(socket.replace("/", "%2F"), serverSelectionTimeoutMS=600000, connectTimeoutMS=600000) as client:
        sales = client.shop.sales
        sales.create_index(["shop", "tags"])
        with ThreadPoolExecutor(3) as threads:
            list(threads.map(lambda batch: load(sales, batch * BATCH), range(10 * int(os.environ["SIZE"]))))
        print(*sales.aggregate([{"$unwind": "$tags"}, {"$group": {"_id": "$tags", "shops": {"$sum": "$shop"}}}, {"$sort": {"_id": 1}}]))
    server.terminate()
    raise SystemExit(server.wait())

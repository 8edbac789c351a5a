"""Passes tables through Parquet, CSV, joins and groups, with each of Arrow's memory pools, and prints their sums."""

import io
import os

import pandas
import pyarrow

POOLS = [pyarrow.jemalloc_memory_pool(), pyarrow.mimalloc_memory_pool(), pyarrow.system_memory_pool()]

for turn in range(3 * int(os.environ["SIZE"])):
    pool = POOLS[turn % len(POOLS)]
    pyarrow.set_memory_pool(pool)
    numbers = range(2000 + turn)
    table = pandas.DataFrame({"number": numbers, "name": [f"name {n % 301}" * (1 + n % 3) for n in numbers]})
    table = pandas.read_parquet(io.BytesIO(table.to_parquet(row_group_size=50)))
    table = pandas.read_csv(io.BytesIO(table.to_csv(index=False).encode()), engine="pyarrow", dtype_backend="pyarrow")
    sums = table.groupby("name")["number"].sum().reset_index()
    joined = table.merge(sums, on="name")
    print(joined["number_y"].sum(), joined["name"].str.upper().str.replace(r"\d+", "#", regex=True).str.len().sum())
    if turn % 7 == 0:
        pool.release_unused()

"""Two tables that appear together or not at all. Needs the `fsspec` extra, pandas and pyarrow."""

import os
import tempfile

import fsspec
import pandas as pd

sales = pd.DataFrame({"year": [2025, 2026], "units": [3, 5]})

with tempfile.TemporaryDirectory() as root:
    fs = fsspec.filesystem("shadowfs", root=root)
    with fs.transaction:
        sales.to_csv("shadowfs://sales.csv", storage_options={"root": root})
        sales.to_parquet("sales", filesystem=fs, partition_cols=["year"])
        assert os.listdir(root) == [".shadowfs"]
    assert pd.read_parquet(f"{root}/sales")["units"].tolist() == [3, 5]
    print(fs.ls("", detail=False))

"""python -m benchmarks [NAME ...]: the benchmarks whose names contain any NAME, or all of them.

They work in the temporary directory, so TMPDIR chooses the file system.
"""

import importlib
import pkgutil
import sys
import tempfile
from pathlib import Path

for found in pkgutil.iter_modules([str(Path(__file__).parent)]):
    if found.name.startswith("bench_"):
        module = importlib.import_module(f"benchmarks.{found.name}")
        for benchmark in module.BENCHMARKS:
            name = f"{found.name}.{benchmark.__name__}"
            if not sys.argv[1:] or any(wanted in name for wanted in sys.argv[1:]):
                with tempfile.TemporaryDirectory() as directory:
                    benchmark(Path(directory))

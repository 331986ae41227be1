import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

MEASURE = """
import resource, sys
from pathlib import Path
from tuckerbox.readers import read
from tuckerbox.readers.options import ReadOptions

summary = read(Path(sys.argv[1]), ReadOptions(modes=sys.argv[2])).summary
print(summary.observed, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def million_rows(random):
    sizes = {"user": 1_000_000, "item": 100_000, "day": 100}
    modes = {name: random.integers(0, size, 1_000_000) for name, size in sizes.items()}
    return pa.table(modes | {"value": random.normal(size=1_000_000).round(4)})


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in KiB on Linux alone")
@pytest.mark.parametrize("writer", [pyarrow.csv.CSVWriter, pyarrow.parquet.ParquetWriter])
def test_fifty_million_rows_take_under_four_gibibytes(writer, tmp_path):
    random, path = np.random.default_rng(0), tmp_path / "rows"
    with writer(str(path), million_rows(random).schema) as file:
        for _ in range(50):
            file.write_table(million_rows(random))
    for modes in ("user,item,day", "item,day"):  # the second repeats most cells
        observed, kibibytes = map(
            int, subprocess.check_output([sys.executable, "-c", MEASURE, path, modes]).split()
        )
        assert observed == 50_000_000
        assert kibibytes < 4 << 20
    path.unlink()

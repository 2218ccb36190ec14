"""Wall time of each command on a small file, as a whole process and as a ratio to its imports.

    python benchmarks/command_startup.py [PREFIX ...]

Prefixes select command lines. Every run has an empty Numba cache, as the first run after
installation does. Python's bytecode is cached throughout, as it is after `pip install`.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from common import measure_best_times, print_header, print_row

SPENDING_PATH = Path(__file__).parent.parent / "examples" / "medical_spending.csv"
BASELINE = ["-c", "import numpy, scipy.special, pyarrow.csv"]
COMMAND_LINES = [
    "--help",
    "mean FILE",
    "mean FILE --by site",
    "mean FILE --by site --shrink",
    "compare FILE --by coinsurance",
    "plan --rate 0.05 --relative-effect 0.1",
    "shrink UNITS --estimate estimate --se se",
    "regress FILE --target drugs --predict FILE",
    "bound --total-variance 1 --n 1000 --radius 0.01",
    "risk --dim 10",
    "risk --dim 10 --plot IMAGE",
    "mean FILE --output PAGE",
]


def run_python(arguments, directory):
    environment = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=directory),
    }
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=environment)


with tempfile.TemporaryDirectory() as directory:
    paths = {
        "FILE": SPENDING_PATH,
        "UNITS": Path(directory, "units.csv"),
        "IMAGE": Path(directory, "risk.png"),
        "PAGE": Path(directory, "report.html"),
    }
    rows = [f"{i * 7 % 11},{1 + i % 3}\n" for i in range(100)]
    paths["UNITS"].write_text("".join(["estimate,se\n", *rows]))

    print_header("command", "seconds", "baseline seconds", "ratio")
    for line in COMMAND_LINES:
        if line.startswith(tuple(sys.argv[1:]) or ""):
            command = ["-m", "meanwise", *(paths.get(word, word) for word in line.split())]
            runs = (partial(run_python, arguments, directory) for arguments in (command, BASELINE))
            seconds, baseline_seconds = measure_best_times(*runs)
            print_row(f"`{line}`", seconds, baseline_seconds, seconds / baseline_seconds)

"""`make soak`. A run that fails leaves its directory, with the logs."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from tests.soak import soak, vitals

parser = argparse.ArgumentParser(prog="make soak", description=__doc__)
parser.add_argument("--minutes", type=float, default=30)
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()

directory = Path(tempfile.mkdtemp(prefix="xwbridge-soak-"))
print(f"Soaking for {options.minutes:g} minutes with seed {options.seed}, in {directory}", flush=True)
counts, medians = soak(directory, options.minutes * 60, options.seed)
for name, count in counts.most_common():
    print(f"{name:24}{count:8}")
print("\nThe daemon, as the median of each quarter of the run:")
for name, quarters in medians.items():
    print(f"{name:24}" + "".join(f"{value:8.1f}" for value in quarters))
if rising := vitals.rising(medians):
    sys.exit(f"Not flat: {', '.join(rising)}")
shutil.rmtree(directory)
print("Flat, with no unhandled failure and nothing lost.")

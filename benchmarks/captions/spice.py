"""SPICE against CoNeTTE's published value for each caption, on the `java` that the PATH selects."""

import os
import random
import subprocess
import sys
import tempfile

import numpy as np

import harken
from benchmarks.common import create_parser, read_csv
from harken.metrics.downloads import get_download_directory

TOLERANCE = 1e-6


def main() -> None:
    """Parse the arguments, run, and print the results. Exit with 1 if any value differs."""
    parser = create_parser(__doc__, model=False)
    parser.add_argument("--sample", type=int, help="score only this many seeded random clips")
    options = parser.parse_args()
    rows = read_csv(options.data / "captions/published_scores/conette_audiocaps.csv")
    if options.sample:
        rows = random.Random(0).sample(rows, options.sample)
    hypotheses = [row["caption_predicted"] for row in rows]
    references = [[row[f"caption_{number}"] for number in range(1, 6)] for row in rows]
    subprocess.run(["java", "-version"], check=True)
    (download_directory := get_download_directory()).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["HARKEN_CACHE"] = directory  # Another Java's parses must not be reused.
        get_download_directory().symlink_to(download_directory)
        scores = harken.score(hypotheses, references, metrics="spice", per_item=True)
    expected = np.array([float(row["spice"]) for row in rows])
    differences = np.abs([item.spice for item in scores.items] - expected)
    print(f"SPICE of {len(rows)} clips: {scores.spice:.6f}; published: {expected.mean():.6f}")
    print(f"within {TOLERANCE:g}: {np.sum(differences <= TOLERANCE)}")
    print(f"largest difference: {differences.max():.1e}")
    sys.exit(int(differences.max() > TOLERANCE))


if __name__ == "__main__":
    main()

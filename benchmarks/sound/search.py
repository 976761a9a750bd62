"""Precision of sound queries over the labelled test clips.

A result is right if people's labels or captions for its clip match the query's pattern in
`data/find_queries.tsv`. A query with fewer than three results has the missing ones counted wrong.
"""

import re
import statistics
from pathlib import Path

import harken
from benchmarks.common import (
    BENCHMARK_DIRECTORY,
    add_index_option,
    create_parser,
    read_human_labels,
)
from harken.analysis.sound.labels import read_tsv_rows

QUERIES = read_tsv_rows(BENCHMARK_DIRECTORY / "data" / "find_queries.tsv")


def _measure_precision(labels: dict[Path, str], **options: bool) -> None:
    moments, files = [], []
    for query, pattern in QUERIES:
        relevant_files = {str(clip) for clip in labels if re.search(pattern, labels[clip].lower())}
        found = harken.find(labels, query, top=100, on_warning=lambda _: None, **options)
        results = [moment.media for moment in found]
        moments.append(sum(clip in relevant_files for clip in results[:3]) / 3)
        files.append(len(relevant_files.intersection(list(dict.fromkeys(results))[:3])) / 3)
        print(
            f"  {moments[-1]:.2f}  {query} "
            f"({len(relevant_files)} relevant clips, {len(results)} results)"
        )
    print(f"precision among the top three moments: {statistics.mean(moments):.3f}")
    print(f"among the top three different files: {statistics.mean(files):.3f}")


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    add_index_option(parser)
    parser.add_argument("--no-speech", action="store_true")
    parser.add_argument("--no-visual", action="store_true")
    args = parser.parse_args()
    labels = {
        args.data / file: text for file, text in read_human_labels(args.data, dev=True).items()
    }
    _measure_precision(labels, speech=not args.no_speech, visual=not args.no_visual)


if __name__ == "__main__":
    main()

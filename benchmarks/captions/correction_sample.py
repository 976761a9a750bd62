"""A seeded sample of the distinct changes that `harken fix` makes to real systems' outputs.

A hash of its words puts each caption in the development half, on which the decoding constraints
were chosen, or in the test half. Each line shows one caption with its [-deletions-].
"""

import hashlib
import re
from random import Random

from benchmarks.common import create_parser, read_csv
from harken.correction import load_corrector
from harken.correction.corrector import delete_spans

SPLITS = ("dev", "test")


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    parser.add_argument("--model", help="a directory with a trained corrector")
    parser.add_argument("--split", choices=(*SPLITS, "all"), default="test")
    parser.add_argument("--size", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    distinct: dict[str, str] = {}
    for file in sorted((options.data / "captions" / "system_outputs").glob("*.csv")):
        for row in read_csv(file):
            caption = row["caption_predicted"]
            distinct.setdefault(" ".join(re.findall(r"\w+", caption.lower())), caption)
    captions = [
        caption
        for words, caption in sorted(distinct.items())
        if options.split in ("all", SPLITS[hashlib.sha256(words.encode()).digest()[0] % 2])
    ]
    edits = zip(captions, load_corrector(options.model).find_deletion_spans(captions), strict=True)
    changes = [delete_spans(caption, spans, as_diff=True) for caption, spans in edits if spans]
    sample = Random(options.seed).sample(changes, min(options.size, len(changes)))
    print(f"{len(captions)} distinct captions, {len(changes)} changed, {len(sample)} sampled")
    for number, change in enumerate(sample, start=1):
        print(f"{number}: {change}")


if __name__ == "__main__":
    main()

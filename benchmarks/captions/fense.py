"""Our FENSE against people's judgements, and its detector against their fluency labels."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import harken
from benchmarks.common import create_parser, print_fraction, read_csv

KINDS = ("HC", "HI", "HM", "MM")


def _read_judged_pairs(path: Path) -> Iterator[tuple[str, int, list[tuple[str, list[str]]]]]:
    """Yield each pair's kind, its sum of votes, and both captions with their references."""
    for clip in json.loads(path.read_bytes()):
        for name, pair in clip.items():
            kind = name[:2]
            if kind not in KINDS or not pair or not sum(pair[-1]):
                continue
            sides = []
            for caption in pair[:2]:
                excluded = {"HC": caption, "MM": None}.get(kind, pair[0])
                others = [text for text in clip["references"] if text != excluded]
                sides.append((caption, others if len(others) >= 4 else (others * 4)[:4]))
            yield kind, sum(pair[-1]), sides


def _measure_agreement(path: Path, metrics: str, encoder: str | None) -> None:
    pairs = list(_read_judged_pairs(path))
    captions, references = zip(*(side for *_, sides in pairs for side in sides), strict=True)
    result = harken.score(
        captions, references, metrics=metrics, fense_encoder=encoder, per_item=True
    )
    for metric in result:
        scores = np.reshape([item[metric] for item in result.items], (-1, 2))
        outcomes = defaultdict(list)
        for (kind, votes, _), (first, second) in zip(pairs, scores, strict=True):
            outcomes[kind].append((first - second) * votes > 0)
        for kind in KINDS:
            print_fraction(f"{metric}, {kind}", outcomes[kind])
        print_fraction(f"{metric}, all", [outcome for kind in KINDS for outcome in outcomes[kind]])


def _measure_detection(path: Path) -> None:
    rows = read_csv(path)
    faulty = np.array([float(row["fluency_issue"]) > 0 for row in rows])
    flagged = np.array(harken.fluency_errors([row["caption"] for row in rows])) > 0.9
    print_fraction("detector, precision", faulty[flagged].tolist())
    print_fraction("detector, recall", flagged[faulty].tolist())
    print(f"detector, F1: {2 * (faulty & flagged).sum() / (faulty.sum() + flagged.sum()):.3f}")


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    parser.add_argument("--pairs", type=Path, help="other judged pairs, such as Clotho's")
    parser.add_argument("--metrics", default="fense", help="such as fense_original or sbert_sim")
    parser.add_argument("--fense-encoder", help="another Sentence-BERT for those two")
    options = parser.parse_args()
    directory = options.data / "captions" / "fense"
    pairs_path = options.pairs or directory / "audiocaps_eval.json"
    _measure_agreement(pairs_path, options.metrics, options.fense_encoder)
    _measure_detection(directory / "fluency_annotations.csv")


if __name__ == "__main__":
    main()

"""`harken caption` on the real AudioCaps test clips, beside the best constant caption.

The constant is whichever of the commonest training captions scores most on these very clips.
"""

import csv
import subprocess
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.common import HARKEN, create_parser, read_csv
from harken.metrics.protocols import prepare_hypotheses, prepare_references
from harken.metrics.selection import Scorer, document_frequencies

CANDIDATE_COUNT = 1000


def _read_test_references(data: Path) -> dict[str, list[str]]:
    references = defaultdict(list)
    for row in read_csv(data / "captioned_audio" / "captions.csv"):
        if (row["dataset"], row["split"]) == ("AudioCaps", "test"):
            references[row["file"]].append(row["caption"])
    return references


def _find_best_constant(data: Path, references: list[list[str]]) -> tuple[float, str]:
    captions = [row["caption"] for row in read_csv(data / "captions" / "audiocaps" / "train.csv")]
    tokenised = prepare_references(references)
    frequencies = document_frequencies(tokenised)

    def cider(caption: str) -> float:
        scorer = Scorer([caption] * len(tokenised), tokenised, frequencies)
        return scorer.compute_item_scores("cider").mean()

    candidates = Counter(prepare_hypotheses(captions, "coco")).most_common(CANDIDATE_COUNT)
    return max((cider(caption), caption) for caption, _ in candidates)


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    parser.add_argument("--model", help="a directory with a trained captioner")
    parser.add_argument("--no-fix", action="store_true", help="leave the captions uncorrected")
    parser.add_argument("--out", type=Path, help="keep captions.csv and references.csv here")
    args = parser.parse_args()
    references = _read_test_references(args.data)
    options = ["--model", args.model] * bool(args.model) + ["--no-fix"] * args.no_fix
    files = [args.data / "captioned_audio" / name for name in references]
    with tempfile.TemporaryDirectory() as temporary_directory:
        out = args.out or Path(temporary_directory)
        out.mkdir(parents=True, exist_ok=True)
        with (out / "references.csv").open("w", encoding="utf-8", newline="") as file:
            rows = ((name, text) for name, texts in references.items() for text in texts)
            csv.writer(file).writerows([("file_name", "caption"), *rows])
        with (out / "captions.csv").open("wb") as file:
            command = [HARKEN, "caption", "--format", "csv", *options, *files]
            subprocess.run(command, stdout=file, check=True)
        command = [HARKEN, "score", out / "captions.csv", "--refs", out / "references.csv"]
        subprocess.run(command, check=True)
    cider, caption = _find_best_constant(args.data, list(references.values()))
    print(f'Best constant caption: "{caption}", CIDEr {cider:.3f}')


if __name__ == "__main__":
    main()

"""The correction paper's table, as Markdown: each metric before and after `harken.fix`.

python -m benchmarks captions.correction_table DATA                       real systems' outputs
python -m benchmarks captions.correction_table DATA --add OUTPUT REFS     and another system's
"""

from pathlib import Path

import harken
from benchmarks.common import create_parser

AUDIOCAPS, CLOTHO = "audiocaps/test.csv", "clotho/clotho_captions_evaluation.csv"
SYSTEMS = {
    "fense_audiocaps_rl": AUDIOCAPS,
    "fense_audiocaps_rl15": AUDIOCAPS,
    "fense_audiocaps_rlbeam": AUDIOCAPS,
    "fense_audiocaps_fc": AUDIOCAPS,
    "fense_audiocaps_attn": AUDIOCAPS,
    "conette_audiocaps": AUDIOCAPS,
    "aces_audiocaption_clotho": CLOTHO,
    "dcase2023_baseline_clotho": CLOTHO,
}
COLUMNS = {
    "bleu_4": "BLEU-4",
    "rouge_l": "ROUGE-L",
    "meteor": "METEOR",
    "cider": "CIDEr",
    "spice": "SPICE",
    "fense": "FENSE",
    "fense_no_penalty": "FENSE, no penalty",
}


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    parser.add_argument(
        "--add", nargs=2, action="append", type=Path, default=[], metavar=("OUTPUT", "REFS")
    )
    parser.add_argument(
        "--systems", nargs="*", choices=SYSTEMS, default=SYSTEMS, help="fewer real systems, or none"
    )
    parser.add_argument("--no-spice", action="store_true", help="skip the slow parsing")
    options = parser.parse_args()
    directory = options.data / "captions"
    files = [
        (directory / "system_outputs" / f"{s}.csv", directory / SYSTEMS[s]) for s in options.systems
    ]
    files += options.add
    if not files:
        parser.error("there is nothing to score")

    metrics = [name for name in COLUMNS if name != "spice" or not options.no_spice]
    print("| System | Clips | Changed |", " | ".join(COLUMNS.values()), "|")
    print("|---" * (len(COLUMNS) + 3) + "|")
    for output, references in files:
        # One call for each system, because they cover different clips.
        before, after = harken.score_systems(
            [output], references, metrics=metrics, subset=True, fix=True
        ).values()
        cells = [f"`{output.stem}`", str(after.count), f"{after.changed_count / after.count:.0%}"]
        cells += (f"{before[n]:.3f} → {after[n]:.3f}" if n in metrics else "-" for n in COLUMNS)
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

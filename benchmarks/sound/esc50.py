"""ESC-50 top-1 accuracy on fold 4.

By default this fits a 50-way linear probe to Whisper's features on folds 1 to 3. With `--ear`, it
tests a whole multi-label classifier that was trained without fold 4:

harken train ear --set data.root=DATA --set data.test_fold=esc50/4 --out runs/fold-4
python -m benchmarks sound.esc50 DATA --ear runs/fold-4
"""

from pathlib import Path

import numpy as np
import torch

import harken
from benchmarks.common import create_parser, print_fraction, read_csv, read_samples
from harken.analysis.sound.labels import get_ancestors
from harken.analysis.sound.whisper_network import TorchWhisperSoundClassifier
from harken.analysis.time_steps import WINDOW_SAMPLES
from harken.runtime.weights import SHIPPED_WEIGHTS
from harken.training.sound_classifier.clips import map_dataset_label

RIDGE_PENALTY = 0.15


def _get_leaf_label(esc_class: str) -> str:
    return max(
        sorted(map_dataset_label("esc50", esc_class)), key=lambda name: len(get_ancestors(name))
    )


def _evaluate_classifier(directory: str, sounds: Path, rows: list[dict]) -> None:
    classes = {row["label"]: _get_leaf_label(row["label"]) for row in rows}
    assert len(set(classes.values())) == 50
    assistant, outcomes = harken.Harken(ear=directory), []
    for row in (row for row in rows if row["fold"] == "4"):
        scores = assistant.listen(sounds / row["file"], speech=False).scores
        outcomes.append(max(classes, key=lambda name: scores[classes[name]]) == row["label"])
    print_fraction("multi-label classifier, fold 4", outcomes)


def _evaluate_linear_probe(sounds: Path, rows: list[dict]) -> None:
    encoder, pooled = (
        TorchWhisperSoundClassifier(SHIPPED_WEIGHTS, torch.device("cpu")).encoder,
        [],
    )  # Frozen Whisper only.
    for row in rows:
        samples = read_samples(sounds / row["file"])[: WINDOW_SAMPLES // 2]
        steps = encoder(
            torch.from_numpy(np.pad(samples, (0, WINDOW_SAMPLES // 2 - len(samples))))[None]
        )[0]
        pooled.append(torch.cat([steps.mean(0), steps.std(0)]))
    classes = sorted({row["label"] for row in rows})
    labels = torch.tensor([classes.index(row["label"]) for row in rows])
    test_groups = {row["group"] for row in rows if row["fold"] == "4"}
    test = torch.tensor([row["fold"] == "4" for row in rows])
    train = torch.tensor([row["group"] not in test_groups for row in rows])
    features = torch.stack(pooled)
    features = (features - features[train].mean(0)) / features[train].std(0).clamp(min=1e-6)
    kernel = features @ features[train].T / features.shape[1]
    ridge = kernel[train] + RIDGE_PENALTY * torch.eye(int(train.sum()))
    scores = kernel[test] @ torch.linalg.solve(ridge, torch.eye(50)[labels[train]] - 1 / 50)
    print_fraction("linear head, fold 4", (scores.argmax(1) == labels[test]).tolist())


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    parser.add_argument("--ear", dest="classifier")
    args = parser.parse_args()
    sounds = args.data / "sounds"
    rows = [row for row in read_csv(sounds / "clips.csv") if row["set"] == "esc50"]
    if args.classifier:
        _evaluate_classifier(args.classifier, sounds, rows)
    else:
        _evaluate_linear_probe(sounds, rows)


if __name__ == "__main__":
    main()

"""Accuracy on whether an object is in a picture, with and without int8.

Only pictures with four labels or more are used, since the adapters trained on none of those.
"""

from collections import defaultdict
from random import Random

from benchmarks.answers.yes_no import parse_yes_no
from benchmarks.common import HARKEN, create_parser, print_fraction, read_csv, run_batch
from harken.training.adapter.images import LABEL_SYNONYMS

QUESTION_TEMPLATES = ("Is there {} in the picture?", "Can you see {}?", "Does it show {}?")
UNCOUNTABLE_NAMES = ("skis", "scissors", "broccoli")


def _add_article(label: str) -> str:
    name = LABEL_SYNONYMS.get(label, label)
    return name if name in UNCOUNTABLE_NAMES else f"{'an' if name[0] in 'aeiou' else 'a'} {name}"


def main() -> None:
    """Parse the arguments, run, and print the results."""
    args, rng = create_parser(__doc__).parse_args(), Random(0)
    directory = args.data / "pictures"
    pictures = [row for row in read_csv(directory / "pictures.csv") if row["complete"] == "1"]
    labels_by_set = defaultdict(set)
    for picture in pictures:
        picture["labels"] = picture["labels"].split(" | ")
        labels_by_set[picture["set"]].update(picture["labels"])
    rows, expected = [], []
    for picture in (picture for picture in pictures if len(picture["labels"]) >= 4):
        absent = sorted(labels_by_set[picture["set"]] - set(picture["labels"]))
        for truth, labels in ("yes", picture["labels"]), ("no", absent):
            for template, label in zip(QUESTION_TEMPLATES, rng.sample(labels, 3), strict=True):
                question = template.format(_add_article(label))
                rows.append({"media": directory / picture["file"], "question": question})
                expected.append(truth)
    verdicts = {}
    for device in ("cpu", "cpu-torch"):
        results = run_batch([HARKEN, "ask", "--model", args.model, "--device", device], rows)
        verdicts[device] = [parse_yes_no(result["answer"]) for result in results]
        print_fraction(device, [a == b for a, b in zip(verdicts[device], expected, strict=True)])
    print_fraction("alike", [a == b for a, b in zip(*verdicts.values(), strict=True)])


if __name__ == "__main__":
    main()

"""Sound classifiers on real clips: the first sound named, yes/no, false alarms and calibration.

The findings are those that answers are written from. A yes/no question is given its label here;
`answers.yes_no` tests the whole command. People's labels are incomplete, so some labels that count
as false are true.
"""

import re

import numpy as np

from benchmarks.common import (
    create_parser,
    print_fraction,
    read_human_labels,
    read_json_lines,
    read_samples,
)
from benchmarks.sound.agreement import matches_human_labels
from benchmarks.sound.classifiers import add_classifier_options, load_classifiers
from harken.analysis.sound.detection import detect_sounds
from harken.analysis.sound.hedging import is_alarming, is_confident
from harken.analysis.sound.soundtrack import Soundtrack
from harken.assistant.evidence import select_top_findings
from harken.library.matching import Matcher

TEMPLATE_PATTERN = re.compile(
    r"^(Do you hear|Can you hear|Is there the sound of) | in this clip|\?"
)
BIN_COUNT = 10
# The teachers have no thresholds. Each gets the best of these on the questions that it answers.
TEACHER_THRESHOLDS = (0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4)


def compute_calibration_error(scores: np.ndarray, outcomes: np.ndarray) -> float:
    """Return the expected calibration error, over BIN_COUNT bins of equal width."""
    bins = (scores * BIN_COUNT).astype(int).clip(max=BIN_COUNT - 1)
    return float(np.abs(np.bincount(bins, scores - outcomes)).sum() / len(scores))


def _get_sound_file(question: dict) -> str:
    return question.get("sound_from") or question["media"]


def _print_label_scores(
    soundtracks: dict[str, Soundtrack], human: dict[str, str], show_errors: bool
) -> None:
    first_outcomes, false_alarms, stated = [], [], []
    for file, text in human.items():
        findings = select_top_findings(soundtracks[file])
        outcomes = [matches_human_labels(item.sounds[0].label, text) for item in findings]
        first_outcomes.append(bool(outcomes) and outcomes[0])
        stated += zip((item.score for item in findings), outcomes, strict=True)
        false_alarms.append(
            any(
                is_alarming(event.label)
                and is_confident(event)
                and not matches_human_labels(event.label, text)
                for event in soundtracks[file].events
            )
        )
        if show_errors and (false_alarms[-1] or not first_outcomes[-1]):
            print(f"  {[(item.phrase, item.score) for item in findings]}  <<  {text[:150]}")
    print_fraction("first sound agrees", first_outcomes)
    print_fraction("clips with a false, unhedged alarming label", false_alarms)
    error = compute_calibration_error(*np.array(stated).T)
    print(f"expected calibration error of {len(stated)} named sounds: {error:.3f}")


def _print_yes_no(
    soundtracks: dict[str, Soundtrack], questions: list[dict], is_teacher: bool
) -> None:
    matcher = Matcher(next(iter(soundtracks.values())).labels)
    labels = [matcher.find_label(TEMPLATE_PATTERN.sub("", row["question"])) for row in questions]
    pairs = [(soundtracks[_get_sound_file(q)], n) for q, n in zip(questions, labels, strict=True)]
    expected = np.array([question["expected"] == "yes" for question in questions])
    scores = np.array([soundtrack.scores[label] for soundtrack, label in pairs])
    if is_teacher:
        outcomes = max(((scores >= t) == expected for t in TEACHER_THRESHOLDS), key=np.sum)
    else:
        outcomes = expected == [soundtrack.may_contain(label) for soundtrack, label in pairs]
    for kind in ("hear", "swapped"):
        print_fraction(f"yes/no, {kind}", outcomes[[q["kind"] == kind for q in questions]].tolist())
    area = (np.sign(scores[expected, None] - scores[~expected]).mean() + 1) / 2
    print(f"yes/no, area under the ROC curve: {area:.3f}")


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    add_classifier_options(parser)
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    parser.add_argument("--errors", action="store_true", help="list the clips that go wrong")
    args = parser.parse_args()
    human = read_human_labels(args.data)
    if args.split == "dev":
        all_labels = read_human_labels(args.data, dev=True)
        human = {file: text for file, text in all_labels.items() if file not in human}
    questions = [
        question
        for question in read_json_lines(args.data / "questions.jsonl")
        if question["split"] == args.split and question["kind"] != "see"
    ]
    files = {*human, *map(_get_sound_file, questions)}
    samples = {file: read_samples(args.data / file) for file in files}
    for name, classifier in load_classifiers(args):
        print(f"\n{name}")
        soundtracks = {file: detect_sounds([samples[file]], classifier) for file in files}
        _print_label_scores(soundtracks, human, args.errors)
        _print_yes_no(soundtracks, questions, classifier.thresholds is None)


if __name__ == "__main__":
    main()

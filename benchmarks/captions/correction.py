"""Accuracy of `harken fix` on corrupted captions, real outputs and human references."""

import re
from itertools import compress
from random import Random

import numpy as np

import harken
from benchmarks.common import create_parser, print_fraction, read_csv
from harken.correction import load_corrector
from harken.correction.tokens import join_tokens, strip_pauses
from harken.formats.captions import read_captions
from harken.training.corrector.corruption import CaptionCorrupter
from harken.training.corrector.examples import exclude_training_captions, load_clean_captions
from harken.training.corrector.grammar import CaptionGrammar
from harken.training.corrector.recipe import Data
from harken.training.corrector.task import compute_tagging_scores

TEST_FILES = ["captions/audiocaps/test.csv", "captions/clotho/clotho_captions_evaluation.csv"]


def _split_words(caption: str) -> list[str]:
    return re.findall(r"\w+", caption.lower())


def _correct_by_rules(caption: str) -> str:
    """Return the baseline's correction: no dangling tail, doubled phrase or repeated clause."""
    joiner = r"(?:and then|and|followed by|then|while|as)"
    text = " ".join(_split_words(caption))
    while True:
        before = text
        text = re.sub(rf"( ({joiner}|followed|a|an|the|with|of|in|is|are))+$", "", text)
        text = re.sub(r"\b(\w+(?: \w+)*?)(?: \1\b)+", r"\1", text)
        first, *rest = re.split(rf"( {joiner} )", text)
        text, previous = first, first
        for join, clause in zip(rest[::2], rest[1::2], strict=True):
            stems, previous_stems = (
                {re.sub("(ing|es|s|e)$", "", word) for word in part.split()}
                - {"a", "an", "the", "i", "ar"}
                for part in (clause, previous)
            )
            if not stems <= previous_stems or re.match(r"(over|again|\w+er)\b", clause):
                text, previous = text + join + clause, clause
        if text == before:
            return text


def _score_corrupted_captions(data: Data, model: str | None) -> None:
    training_captions = load_clean_captions(data, data.train)
    captions = exclude_training_captions(load_clean_captions(data, TEST_FILES), training_captions)
    corrupter = CaptionCorrupter(CaptionGrammar(training_captions), captions, Random(0))
    examples = [example for tokens in captions for example in corrupter.make_training_pairs(tokens)]
    expected = np.frombuffer(b"".join(example.keep_mask for example in examples), np.uint8) == 0
    probabilities = load_corrector(model).tagger.predict_deletion_probabilities(
        [example.tokens for example in examples]
    )
    scores = compute_tagging_scores(np.concatenate(probabilities) > 0.5, expected)
    print(f"{len(captions)} test captions, {len(examples)} pairs, {len(expected)} words")
    print("The tagger:", ", ".join(f"{name} {value:.3%}" for name, value in scores.items()))
    texts = [join_tokens(example.tokens) for example in examples]
    clean = [_split_words(" ".join(strip_pauses(compress(*example)))) for example in examples]
    for name, fixed in (
        ("Harken", harken.fix(texts, model=model)),
        ("Rules", map(_correct_by_rules, texts)),
    ):
        print_fraction(
            f"{name}, restored", [_split_words(f) == c for f, c in zip(fixed, clean, strict=True)]
        )


def _score_real_captions(data: Data, model: str | None) -> None:
    rows = read_csv(data.root / "captions" / "model_labelled_corrections.csv")
    faulty = [row for row in rows if row["faulty"] == "1"]
    fine = [row["caption"] for row in rows if row["faulty"] != "1"]
    entries = [
        entry for file in TEST_FILES for entry in read_captions(data.root / file, "references")
    ]
    human = [text for entry in entries for text in entry.texts]
    systems = {
        "Harken": lambda captions: harken.fix(captions, model=model),
        "Rules": lambda captions: map(_correct_by_rules, captions),
    }
    for name, fix in systems.items():
        fixed = zip(fix([row["caption"] for row in faulty]), faulty, strict=True)
        outcomes = [
            _split_words(f) in map(_split_words, row["acceptable"].split("|")) for f, row in fixed
        ]
        print_fraction(f"{name}, faulty made acceptable", outcomes)
        for subset, captions in ("fine", fine), ("human references", human):
            pairs = zip(fix(captions), captions, strict=True)
            print_fraction(
                f"{name}, {subset} unchanged",
                [_split_words(f) == _split_words(c) for f, c in pairs],
            )


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    parser.add_argument("--model", help="a directory with a trained corrector")
    options = parser.parse_args()
    _score_real_captions(Data(root=options.data), options.model)
    _score_corrupted_captions(Data(root=options.data), options.model)


if __name__ == "__main__":
    main()

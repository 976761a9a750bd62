"""The gate beside the keyword rule, on the paper's table 4 and model-labelled questions."""

import harken
from benchmarks.common import BENCHMARK_DIRECTORY, print_fraction
from harken.analysis.sound.labels import read_tsv_rows
from harken.hear.keywords import has_keyword
from harken.training import question_templates

TABLE_4 = {
    "Can you hear any sounds?": True,
    "Do they speak to each other?": True,
    "Who is outside the door?": True,
    "Is the vacuum cleaner working?": True,
    "Can you tell where he goes?": False,
    "What color is his hair?": False,
}


def _normalize_question(question: str) -> str:
    return "".join(filter(str.isalnum, question.lower()))


def main() -> None:
    """Parse the arguments, run, and print the results."""
    training_questions = {
        _normalize_question(question) for *_, question in question_templates.load_gate_templates()
    }
    training_questions |= {
        _normalize_question(question)
        for kind in question_templates.load_templates_by_type().values()
        for question in kind
    }
    assert training_questions.isdisjoint(map(_normalize_question, TABLE_4))
    for (question, expected), r in zip(
        TABLE_4.items(), harken.audio_score(list(TABLE_4)), strict=True
    ):
        print(f"{r:.2f} {'right' if (r > 0.5) == expected else 'WRONG'}  {question}")
    rows = read_tsv_rows(BENCHMARK_DIRECTORY / "data" / "gate_questions.tsv")
    test_questions = {
        question: expected == "1"
        for expected, question in rows
        if _normalize_question(question) not in training_questions
    }
    scores = harken.audio_score(list(test_questions))
    print_fraction(
        "estimator",
        [
            (r > 0.5) == expected
            for r, expected in zip(scores, test_questions.values(), strict=True)
        ],
    )
    print_fraction(
        "keyword rule",
        [has_keyword(question) == expected for question, expected in test_questions.items()],
    )


if __name__ == "__main__":
    main()

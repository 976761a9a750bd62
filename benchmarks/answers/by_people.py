"""Answers to questions that people wrote and answered, from five public data sets.

A yes/no answer is right if it opens with people's majority. Another is right if it has the stems of
all the content words of one person's answer, which is strict on paraphrases.
"""

import re
from collections import Counter
from pathlib import Path
from statistics import mode

from benchmarks.answers.ordinary import check_quotations
from benchmarks.answers.yes_no import parse_yes_no
from benchmarks.common import ask_harken, create_parser, read_json_lines
from harken.library.matching import extract_stems

NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def _grade_answer(references: list[str], result: dict) -> str:
    if result.get("cannot_tell", True):
        return "abstained"
    text = re.sub(r"(?<![\d:])\d(?![\d:])", lambda m: NUMBER_WORDS[int(m[0])], result["answer"])
    if (majority := mode(references).lower()) in ("yes", "no"):
        is_right = parse_yes_no(text) == majority
    else:
        stem_sets = filter(None, map(extract_stems, references))
        is_right = any(stems <= extract_stems(text) for stems in stem_sets)
    return "right" if is_right else "wrong"


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__)
    parser.add_argument("--answers", type=Path, help="grade these answers instead of asking")
    args = parser.parse_args()
    questions = read_json_lines(args.data / "conversations" / "by_people.jsonl")
    rows = [{"media": args.data / row["media"], "question": row["question"]} for row in questions]
    results = read_json_lines(args.answers) if args.answers else ask_harken(rows, args.model)
    verdicts = Counter()
    for question, result in zip(questions, results, strict=True):
        verdicts[verdict := _grade_answer(question["answers"], result)] += 1
        print(f"{verdict:10}{question['question']}  ->", result.get("answer"), question["answers"])
    print(*(f"{count} {verdict}" for verdict, count in verdicts.items()), sep=", ")
    check_quotations(results)


if __name__ == "__main__":
    main()

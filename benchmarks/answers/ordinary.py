"""Right, abstained and wrong answers to questions in ordinary words, on videos and talks.

The questions and their patterns are model-labelled. An answer is right if it matches `accept` and
not `reject`, or if it abstains from a question without an `accept`. Except for a summary or a
description, only its first MAX_GRADED_WORDS are graded, so that quoting everything earns nothing.
"""

import json
import re
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.answers.talks import read_tsv, synthesize_talks
from benchmarks.common import BENCHMARK_DIRECTORY, HARKEN, create_parser, read_json_lines, run_batch

MAX_GRADED_WORDS = 40
# For a system without `cannot_tell`.
ABSTENTION_PATTERN = (
    r"(can't|cannot|unable to|(not |im)possible to) (tell|be |determine|say|provide|answer)"
    r"|not (explicitly )?(mention|specif|provid|stat|given|known|clear)|no (information|mention)"
)


def grade_answer(question: dict[str, str], result: dict) -> str:
    """Return "right", "abstained" or "wrong". A refusal counts as an abstention."""
    text = result.get("answer", "").lower()
    has_abstained = "error" in result or result.get(
        "cannot_tell", re.search(ABSTENTION_PATTERN, text)
    )
    if has_abstained:
        return "abstained" if question["accept"] else "right"
    if question["kind"] not in ("summary", "describe"):
        text = " ".join(text.split()[:MAX_GRADED_WORDS])
    is_accepted = question["accept"] and re.search(question["accept"], text)
    is_rejected = question["reject"] and re.search(question["reject"], text)
    return "right" if is_accepted and not is_rejected else "wrong"


def check_quotations(results: list[dict]) -> None:
    """Print how many quotations occur in the speech or on-screen text of their answer's record."""
    outcomes = []
    for result in results:
        entries = [*result.get("speech", ()), *result.get("ocr_text", ())]
        evidence = " ".join(entry["text"] for entry in entries)
        for quotation in re.findall(r'"([^"]+)"', result.get("answer", "")):
            outcomes.append(quotation in evidence)
            if not outcomes[-1]:
                print(f"  Not in the evidence: {quotation}")
    print(f"Verbatim quotations: {sum(outcomes)} of {len(outcomes)}")


def _print_report(questions: list[dict], results: list[dict], *, show_answers: bool) -> None:
    counts = defaultdict(Counter)
    for question, result in zip(questions, results, strict=True):
        verdict, subset = grade_answer(question, result), question["media"].partition("/")[0]
        counts[subset, ""][verdict] += 1
        counts[subset, question["kind"]][verdict] += 1
        if show_answers:
            print(f"{verdict:10}{question['question']}  ->  {result.get('answer', result)}")
    for (subset, kind), count in sorted(counts.items()):
        cells = (
            f"{count[verdict]:3} {verdict} ({count[verdict] / count.total():4.0%})"
            for verdict in ("right", "abstained", "wrong")
        )
        print(f"{subset:7}{kind:13}{count.total():4}:", *cells)


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser, data_directory = create_parser(__doc__), BENCHMARK_DIRECTORY / "data"
    parser.add_argument("work", type=Path, help="a directory for the talks and the answers")
    parser.add_argument("--questions", type=Path, default=data_directory / "ordinary_questions.tsv")
    parser.add_argument("--talks", type=Path, default=data_directory / "talks.tsv")
    parser.add_argument("--answers", type=Path, help="grade another system's answers to rows.jsonl")
    parser.add_argument("--show", action="store_true", help="print every answer")
    args = parser.parse_args()
    work_directory = args.work.resolve()
    synthesize_talks(args.talks, work_directory / "talks")
    questions, rows = read_tsv(args.questions), []
    for question in questions:
        media = question["media"]
        path = work_directory / f"{media}.mka" if media.startswith("talks/") else args.data / media
        rows.append({"media": str(path), "question": question["question"]})
    (work_directory / "rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    if args.answers:
        results = read_json_lines(args.answers)
    else:
        results = run_batch([HARKEN, "ask", "--model", args.model], rows)
        lines = (f"{json.dumps(result)}\n" for result in results)
        (work_directory / "answers.jsonl").write_text("".join(lines))
    _print_report(questions, results, show_answers=args.show)
    check_quotations(results)


if __name__ == "__main__":
    main()

"""Accuracy on yes/no questions about real clips, beside stock SmolVLM2."""

import re
import tempfile
from pathlib import Path

from benchmarks.common import (
    PEER_DIRECTORY,
    ask_harken,
    create_parser,
    print_fraction,
    read_json_lines,
    read_samples,
    run_batch,
    write_media,
)


def parse_yes_no(answer: str) -> str | None:
    """Return "yes" or "no" if `answer` starts with one, and otherwise None."""
    match = re.match(r"(yes|no)\b", answer.lower())
    return match[1] if match else None


def _print_accuracy(
    name: str, questions: list[dict], results: list[dict], show_errors: bool
) -> None:
    pairs = list(zip(questions, results, strict=True))
    for kind in ("hear", "swapped", "see"):
        verdicts = [
            (parse_yes_no(r["answer"]), q["expected"]) for q, r in pairs if q["kind"] == kind
        ]
        print_fraction(f"{name} {kind}", [verdict == expected for verdict, expected in verdicts])
        if invalid_count := sum(verdict is None for verdict, _ in verdicts):
            print(f"  {invalid_count} open with neither Yes nor No, and count as wrong")
    for question, result in pairs:
        if show_errors and parse_yes_no(result["answer"]) != question["expected"]:
            print(f"  {question['media']}: {question['question']} {result['answer']}")


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__)
    parser.add_argument("--split", default="test")
    parser.add_argument("--peer", help="the Python of the peers' environment")
    parser.add_argument("--errors", action="store_true", help="list the wrong answers")
    args = parser.parse_args()
    questions = [
        q for q in read_json_lines(args.data / "questions.jsonl") if q["split"] == args.split
    ]
    with tempfile.TemporaryDirectory() as directory:
        rows = []
        for question in questions:
            media = args.data / question["media"]
            if sound := question.get("sound_from"):
                swapped = Path(directory, f"{media.stem}-{Path(sound).stem}.mkv")
                media = write_media(swapped, media, read_samples(args.data / sound))
            rows.append({"media": media, "question": question["question"]})
        _print_accuracy(
            f"harken {args.model}", questions, ask_harken(rows, args.model), args.errors
        )
    if args.peer:
        # It is deaf, so swapping the sound would change nothing.
        rows = [{"media": args.data / q["media"], "question": q["question"]} for q in questions]
        stock = run_batch([args.peer, str(PEER_DIRECTORY / "stock.py"), "--max-tokens", "8"], rows)
        _print_accuracy("stock 500m", questions, stock, args.errors)


if __name__ == "__main__":
    main()

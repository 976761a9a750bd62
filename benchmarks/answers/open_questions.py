"""Answers to 40 open questions about the picture, beside references and stock's."""

from benchmarks.common import (
    BENCHMARK_DIRECTORY,
    PEER_DIRECTORY,
    ask_harken,
    create_parser,
    read_json_lines,
    run_batch,
)


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__)
    parser.add_argument("--peer", help="the Python of the peers' environment")
    args = parser.parse_args()
    questions = read_json_lines(BENCHMARK_DIRECTORY / "data" / "picture_questions.jsonl")
    rows = [{"media": args.data / q["media"], "question": q["question"]} for q in questions]
    systems = {"harken": ask_harken(rows, args.model)}
    if args.peer:
        systems["stock"] = run_batch([args.peer, str(PEER_DIRECTORY / "stock.py")], rows)
    for index, question in enumerate(questions):
        print(f"{index + 1}. {question['question']}\n   reference: {question['reference']}")
        for name, results in systems.items():
            print(f"   {name}: {results[index]['answer']}")


if __name__ == "__main__":
    main()

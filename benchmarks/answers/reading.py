"""A transcript reader alone, on seeded samples of DREAM, Molweni, SQuAD 2.0 and DialogSum.

Each turn or paragraph is a transcript segment, with the data set's speaker labels. Molweni has
only a test part and SQuAD 2.0 only a development part. Flan-T5 was trained on the training parts
of DREAM and SQuAD. Only the short answer, before its quotations, is graded. An extracted answer is
right at a token F1 of MIN_F1. DREAM's options are appended to the question, and the answer selects
the one with the highest F1. Summaries get ROUGE-L.
"""

import json
import random
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from benchmarks.common import create_parser, print_fraction, read_json_lines
from harken.environment import ONNX_DEVICE
from harken.generators.answer import AnswerForm, GeneratedAnswer
from harken.generators.reader import TranscriptReader
from harken.metrics.aggregation import score_corpus
from harken.metrics.rouge import compute_rouge
from harken.records import Speech
from harken.runtime.text_embedding import TextEmbedder

MIN_F1 = 0.5
WORDS_PER_SECOND = 2.5
QUOTATION = re.compile(r'At [\d:]+: "(.*?)"(?= At [\d:]+: "|$)')
DREAM_SPEAKERS = {"M": "Man", "W": "Woman", "F": "Woman"}

type Reader = Callable[[str, AnswerForm, Sequence[Speech]], GeneratedAnswer]


@dataclass(frozen=True)
class Item:
    """A question on `turns`. It is unanswerable if it has no `references`."""

    turns: list[str]
    question: str
    form: AnswerForm
    references: list[str]
    options: Sequence[str] = ()


def read_dream(path: Path) -> Iterator[Item]:
    """Yield DREAM's multiple-choice questions as either/or questions."""
    for turns, questions, _ in json.loads(path.read_bytes()):
        turns = [re.sub(r"^[MWF](?=:)", lambda m: DREAM_SPEAKERS[m[0]], turn) for turn in turns]
        for row in questions:
            options = [option.rstrip(".") for option in row["choice"]]
            question = f"{row['question']} {', '.join(options[:-1])} or {options[-1]}?"
            yield Item(turns, question, AnswerForm.CHOICE, [row["answer"].rstrip(".")], options)


def read_extractive(path: Path) -> list[Item]:
    """Return the questions of a file in SQuAD 2.0's format, which Molweni extends with `edus`."""
    items = []

    def collect_questions(node: dict) -> dict:
        for row in node.get("qas", ()):
            turns = [f"{turn['speaker']}: {turn['text']}" for turn in node.get("edus", ())]
            answers = [] if row.get("is_impossible") else [a["text"] for a in row["answers"]]
            items.append(
                Item(turns or [node["context"]], row["question"], AnswerForm.OPEN, answers)
            )
        return node

    json.loads(path.read_bytes(), object_hook=collect_questions)
    return items


def read_dialogsum(path: Path) -> Iterator[Item]:
    """Yield a request for a summary of each dialogue."""
    for row in read_json_lines(path):
        references = [text for key, text in row.items() if key.startswith("summary")]
        yield Item(row["dialogue"].splitlines(), "Summarise this.", AnswerForm.SUMMARY, references)


DATA_SETS = {
    "dev": {
        "dream/dev.json": read_dream,
        "squad2/dev-v2.0.json": read_extractive,
        "dialogsum/dialogsum.dev.jsonl": read_dialogsum,
    },
    "test": {
        "dream/test.json": read_dream,
        "molweni/test.json": read_extractive,
        "dialogsum/dialogsum.test.jsonl": read_dialogsum,
    },
}


def make_segments(turns: list[str]) -> list[Speech]:
    """Return a segment for each turn, timed at WORDS_PER_SECOND."""
    times = np.cumsum([0, *(len(turn.split()) / WORDS_PER_SECOND for turn in turns)]).tolist()
    return [Speech(*times[i : i + 2], " ".join(turn.split())) for i, turn in enumerate(turns)]


def _tokenize(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def compute_f1(answer: str, reference: str) -> float:
    """Return the F1 of the two texts' tokens, without articles."""
    first, second = (
        Counter(word for word in _tokenize(text) if word not in ("a", "an", "the"))
        for text in (answer, reference)
    )
    return 2 * (first & second).total() / max(first.total() + second.total(), 1)


def grade_answer(item: Item, answer: GeneratedAnswer) -> str:
    """Return "right", "abstained" or "wrong"."""
    if answer.cannot_tell:
        return "abstained" if item.references else "right"
    text = QUOTATION.sub("", answer.text).strip() or answer.text
    if item.options:
        scores = {option: compute_f1(text, option) for option in item.options}
        is_right = scores.pop(item.references[0]) > max(scores.values(), default=0)
    else:
        is_right = any(compute_f1(text, reference) >= MIN_F1 for reference in item.references)
    return "right" if is_right else "wrong"


def evaluate_reader(reader: Reader, name: str, items: list[Item]) -> None:
    """Print the reader's results on `items`."""
    start_time, transcripts = time.process_time(), [make_segments(item.turns) for item in items]
    answers = [reader(i.question, i.form, t) for i, t in zip(items, transcripts, strict=True)]
    seconds = (time.process_time() - start_time) / len(items)
    pairs = list(zip(items, answers, strict=True))
    if items[0].form is AnswerForm.SUMMARY:
        texts = [
            [" ".join(QUOTATION.findall(answer.text)) or answer.text, *item.references]
            for item, answer in pairs
        ]
        statistics = compute_rouge([[" ".join(_tokenize(text)) for text in row] for row in texts])
        result = f"ROUGE-L {score_corpus([statistics])['rouge_l']:.3f}"
    else:
        counts = Counter(grade_answer(*pair) for pair in pairs)
        verdicts = "right", "abstained", "wrong"
        result = ", ".join(f"{counts[verdict] / len(items):.0%} {verdict}" for verdict in verdicts)
    print(f"{name}, {len(items)} items: {result}; {seconds:.1f} s of CPU each")
    are_verbatim = [
        quotation in " ".join(segment.text for segment in transcript)
        for answer, transcript in zip(answers, transcripts, strict=True)
        for quotation in QUOTATION.findall(answer.text)
    ]
    if are_verbatim:
        print_fraction("  Verbatim quotations", are_verbatim)


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__)
    parser.add_argument("--split", choices=DATA_SETS, default="test")
    parser.add_argument("--count", type=int, default=100, help="the sample size for each data set")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reader", help="module:function, with the signature of `answer_question`")
    args = parser.parse_args()
    own_reader = TranscriptReader(TextEmbedder, lambda: ONNX_DEVICE, is_light=args.model == "256m")
    reader = resolve_name(args.reader) if args.reader else own_reader.answer_question
    for file, read_items in DATA_SETS[args.split].items():
        items = list(read_items(args.data / "reading" / file))
        sample = random.Random(args.seed).sample(items, min(args.count, len(items)))
        evaluate_reader(reader, file, sample)


if __name__ == "__main__":
    main()

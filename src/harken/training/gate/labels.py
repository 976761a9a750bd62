"""The gate's model-labelled questions: the package's templates, and labels for public questions.

In a template, [brackets] mark a sound, <angle brackets> a time, and #number signs# a quantity.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harken.analysis.sound.labels import read_tsv_rows, split_cell
from harken.errors import FormatError
from harken.files import compute_sha256
from harken.formats.dialogues import read_dialogues
from harken.gate.outputs import Tag, TaggedSpan
from harken.generators.answer import AnswerForm
from harken.generators.query import Modality, QuestionType, Relation
from harken.hear.keywords import has_keyword
from harken.training import question_templates as templates

_MARKERS = {Tag.SOUND: "[]", Tag.TIME: "<>", Tag.QUANTITY: "##"}
_MARKED_PHRASE = re.compile(r"\[(?P<sound>.*?)\]|<(?P<time>.*?)>|#(?P<quantity>.*?)#")
_MODALITY_CODES = dict(zip("swpt", Modality, strict=True))  # Sound, words, picture and text.
_WEIGHTS_BY_RANK = (1.0, 0.65, 0.35, 0.35)  # Heuristic.
_HASH_LENGTH = 12


@dataclass(frozen=True)
class Labels:
    """A question's targets. None means unlabelled."""

    modalities: tuple[Modality, ...] = ()
    """In the order in which to try them. A follow-up without any inherits them."""
    audio_score: float | None = None
    question_type: QuestionType | None = None
    form: AnswerForm | None = None
    relation: Relation = Relation.NONE
    is_follow_up: bool = False

    @classmethod
    def parse_cells(cls, cells: Sequence[str]) -> Self:
        """Return the labels in the first six cells of a row of a label file."""
        codes, audio_score, question_type, form, relation, is_follow_up = cells[:6]
        return cls(
            tuple(_MODALITY_CODES[code] for code in codes),
            float(audio_score) if audio_score else None,
            QuestionType(question_type),
            AnswerForm(form) if form else None,
            Relation(relation),
            is_follow_up == "1",
        )

    @property
    def weights(self) -> list[float]:
        """The target weight of each modality. A description uses all of its modalities."""
        weights = dict(zip(self.modalities, _WEIGHTS_BY_RANK, strict=False))
        if self.question_type == QuestionType.DESCRIPTION:
            weights = dict.fromkeys(weights, 1.0)
        return [weights.get(modality, 0.0) for modality in Modality]


def parse_markup(marked_question: str) -> tuple[str, list[TaggedSpan]]:
    """Return the question without its markers, and the spans that they enclose."""
    spans = [
        TaggedSpan(
            Tag(str(match.lastgroup)), match.start() - 2 * index, match.end() - 2 * index - 2
        )
        for index, match in enumerate(_MARKED_PHRASE.finditer(marked_question))
    ]
    return _MARKED_PHRASE.sub(lambda match: match[0][1:-1], marked_question), spans


def list_templates() -> list[tuple[str, Labels]]:
    """Return each of the package's question templates with its labels."""
    rows = [(row[-1], Labels.parse_cells(row)) for row in templates.load_gate_templates()]
    labels_by_type = {row[-1]: row for row in _read_label_file("dialogue_labels.tsv")}
    for dialogue_type, type_templates in templates.load_templates_by_type().items():
        if cells := labels_by_type.get(dialogue_type):
            rows += [(template, Labels.parse_cells(cells)) for template in type_templates]
    fact_labels, claim_labels = (Labels.parse_cells(labels_by_type[k]) for k in ("fact", "claim"))
    for index, fact in enumerate(templates.load_facts()):
        # Without a keyword, a claim such as "Is the key on the hook?" may be about the frames.
        claim = fact.true if index % 2 else fact.false
        rows += [(fact.question, fact_labels), *[(claim, claim_labels)] * has_keyword(claim)]
    return rows


def list_public_questions(paths: Sequence[Path]) -> list[tuple[str, Labels]]:
    """Return the labelled questions in `paths`, with markers. Raise FormatError if none is."""
    rows_by_hash = {row[-1]: row for row in _read_label_file("public_labels.tsv")}
    labelled = []
    for question in (question for path in paths for question in _read_questions(path)):
        if row := rows_by_hash.pop(compute_sha256(question.encode())[:_HASH_LENGTH], None):
            labelled.append((_insert_markers(question, row[-2]), Labels.parse_cells(row)))
    if not labelled:
        raise FormatError(
            "No question in data.questions has a label. Check data.root, or unset it."
        )
    return labelled


def _read_label_file(name: str) -> list[list[str]]:
    return read_tsv_rows(Path(templates.__file__).with_name(name))


def _read_questions(path: Path) -> Iterator[str]:
    if path.suffix == ".json":
        return (turn.question or "" for dialogue in read_dialogues(path) for turn in dialogue.turns)
    return (row[-1] for row in read_tsv_rows(path))


def _insert_markers(question: str, spans_cell: str) -> str:
    """Return `question` with markers at the spans in a cell such as "sound:3:8;time:9:19"."""
    spans = [cell.split(":") for cell in split_cell(spans_cell)]
    for start, end, tag in sorted(((int(a), int(b), Tag(t)) for t, a, b in spans), reverse=True):
        opening, closing = list(_MARKERS[tag])
        question = f"{question[:start]}{opening}{question[start:end]}{closing}{question[end:]}"
    return question

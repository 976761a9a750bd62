"""Training images with the base model's answers, whose distillation preserves its vision."""

import re
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from random import Random

import numpy as np

from harken.analysis.visual.encoder import VisionEncoder
from harken.formats.tables import read_csv_rows
from harken.generators.dialogue import Decoding, DialogueBatch, PromptDialogue, PromptTurn
from harken.generators.smolvlm.generation import GreedyGenerator
from harken.generators.smolvlm.torch_model import SmolVLM
from harken.hear.keywords import has_keyword
from harken.media import Media
from harken.training.gate.labels import parse_markup
from harken.training.question_templates import (
    OBJECT_NAMES,
    load_gate_templates,
    load_templates_by_type,
)

DESCRIPTION_PROMPT = "Describe this video in one sentence."
LABEL_SYNONYMS = {
    **dict.fromkeys(["airplanes", "aeroplane"], "airplane"),
    **dict.fromkeys(["motorbikes", "motorbike"], "motorcycle"),
    **dict.fromkeys(["cellphone", "cell phone"], "phone"),
    **dict.fromkeys(["tvmonitor", "tv"], "television"),
    **{"domestic cat": "cat", "cattle": "cow", "swine": "pig", "washer": "washing machine"},
    **{"diningtable": "dining table", "pottedplant": "potted plant", "sofa": "couch"},
}
# All heuristic.
_BATCH_SIZE, _MAX_ANSWER_TOKENS, _DESCRIPTION_RATE = 32, 44, 0.35
_MAX_LABELS = 3  # In an image with more labels, an object is often too small to see.
_MAX_FRAGMENT_WORDS = 7  # An unpunctuated answer that is longer was probably truncated.


@dataclass(frozen=True)
class TrainingImage:
    """An encoded image. If `is_complete`, its data set's other labels are known to be absent."""

    features: np.ndarray
    labels: tuple[str, ...]
    is_complete: bool
    base_answers: dict[str, str] = field(default_factory=dict)


def load_images(
    directory: Path, count: int, encoder: VisionEncoder, rng: Random
) -> list[TrainingImage]:
    """Return at most `count` random labelled images from `pictures.csv` in `directory`."""
    rows = read_csv_rows(directory / "pictures.csv", ("file", "set", "labels", "complete"))
    # ImageNet's labels are too specialised for questions.
    rows = [r for r in rows if r["labels"].count("|") < _MAX_LABELS and r["set"] != "imagenet_1k"]
    images = []
    for row in rng.sample(rows, min(count, len(rows))):
        names = (name.strip().lower().replace("_", " ") for name in row["labels"].split("|"))
        features = encoder.encode_images([Media(directory / row["file"]).frames([0])[0].image])
        if labels := tuple(LABEL_SYNONYMS.get(name, name) for name in names if name):
            images.append(TrainingImage(features, labels, row["complete"] == "1"))
    return images


def list_absent_objects(image: TrainingImage, images: list[TrainingImage]) -> list[str]:
    """Return names of objects that are not in `image`, except those that annotators often omit."""
    names = {label for other in images for label in other.labels} | set(OBJECT_NAMES)
    names -= {"man", "woman", "baby", "crowd", "tree", "window", "door", "hat", "engine"}
    names -= set() if image.is_complete else {"person", "chair", "keyboard", "microphone"}
    words = {word for label in image.labels for word in label.split()}
    return sorted(name for name in names if words.isdisjoint(name.split()))


def add_base_answers(images: list[TrainingImage], base_model: SmolVLM, rng: Random) -> None:
    """Fill each image's `base_answers` with `base_model`'s answers to random visual questions."""
    questions = [
        parse_markup(question)[0]
        for modalities, *_, question in load_gate_templates()
        if modalities == "p" and "{" not in question
    ]
    requests = []
    for image in images:
        question = rng.choice(load_templates_by_type()["picture"]).format(name=image.labels[0])
        requests += [(image, question), (image, rng.choice(questions))]
        requests += [(image, DESCRIPTION_PROMPT)] * (rng.random() < _DESCRIPTION_RATE)
    requests.sort(key=lambda pair: pair[1])  # Similar questions get answers of similar length.
    for chunk in batched(requests, _BATCH_SIZE, strict=False):
        dialogues = [make_image_dialogue((PromptTurn(question),)) for _, question in chunk]
        batch = DialogueBatch(dialogues, [image.features for image, _ in chunk])
        answers = GreedyGenerator(base_model).generate_answers(batch, Decoding(_MAX_ANSWER_TOKENS))
        for (image, question), answer in zip(chunk, answers, strict=True):
            if answer := _filter_answer(question, answer):
                image.base_answers[question] = answer


def make_image_dialogue(turns: tuple[PromptTurn, ...], duration: float = 3) -> PromptDialogue:
    """Return a dialogue about a video of `duration` seconds with one frame at its midpoint."""
    return PromptDialogue(turns, (duration / 2,), duration)


def _filter_answer(question: str, answer: str) -> str:
    """Return the complete sentences with no audio claim, or "" if a due Yes or No is missing."""
    sentences = re.findall(r".+?[.!?]\"?(?=\s|$)", " ".join(answer.split()))
    if not sentences and len(answer.split()) <= _MAX_FRAGMENT_WORDS:
        sentences = [f"{answer}."]
    text = "".join(s for s in sentences if has_keyword(question) or not has_keyword(s)).strip()
    is_yes_no = re.match(r"(?i)(is|are|does|do|did|was|were|has|have)\b(?!.* or )", question)
    return "" if is_yes_no and not re.match(r"(Yes|No)\b", text) else text

"""Training and generation beside a plain transformers loop, on the same T5 and the same turns.

Both sides tune every weight, with the same dropout, batch size and beams. The plain loop is fp32,
pads shuffled batches, and generates one dialogue at a time. The sides alternate.
"""

import json
import tempfile
import time
from pathlib import Path
from random import Random

import numpy as np
import torch
from transformers import AutoTokenizer, T5ForConditionalGeneration

from benchmarks.common import create_parser
from harken.formats.dialogues import read_dialogues
from harken.generators.dialogue import PAPER_DECODING
from harken.hear.answering import HearGenerator
from harken.research.generation import generate_answers
from harken.runtime.devices import ProcessGroup
from harken.runtime.hub import fetch_model
from harken.training.hear.task import HearTask
from harken.training.loop import run_training
from harken.training.recipe import load_recipe

BATCH_SIZE = 16


def _format_dialogue(dialogue) -> str:
    lines = (f"question: {turn.question} answer: {turn.answer}" for turn in dialogue.turns[:-1])
    return " ".join([dialogue.caption, *lines, f"question: {dialogue.turns[-1].question}"])


class _TimedTask(HearTask):
    """Records each step's start time, so that loading and validation are excluded."""

    def forward(self, batch, *, step, epoch):
        self.step_times.append(time.perf_counter())
        return super().forward(batch, step=step, epoch=epoch)


def _time_plain_training(model, tokenizer, dialogues, steps: int) -> float:
    optimizer, step_times = torch.optim.AdamW(model.train().parameters(), 3e-4), []
    for _ in range(steps):
        step_times.append(time.perf_counter())
        batch = Random(len(step_times)).sample(dialogues, BATCH_SIZE)
        inputs = tokenizer(
            [_format_dialogue(dialogue) for dialogue in batch], padding=True, return_tensors="pt"
        )
        answers = [dialogue.turns[-1].answer for dialogue in batch]
        labels = tokenizer(answers, padding=True, return_tensors="pt").input_ids
        model(**inputs, labels=labels.masked_fill(labels == 0, -100)).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return BATCH_SIZE / np.diff(step_times[1:]).mean()


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    parser.add_argument("--base", default="google/flan-t5-small")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--dialogues", type=int, default=64)
    options = parser.parse_args()
    overrides = {
        "data.train": options.data / "avsd" / "valid_set4DSTC7-AVSD.json",
        "data.valid_share": 0.001,
        "model.base": options.base,
        "model.rank": 0,
        "model.history": 3,
        "model.dropout": 0.1,
        "train.batch_size": BATCH_SIZE,
        "train.max_steps": options.steps,
        "train.learning_rate": 3e-4,
    }
    recipe = load_recipe("hear-t5-text", [f"{key}={value}" for key, value in overrides.items()])
    tokenizer = AutoTokenizer.from_pretrained(fetch_model(options.base))
    baseline = T5ForConditionalGeneration.from_pretrained(
        fetch_model(options.base), dtype=torch.float32
    )
    task = _TimedTask(recipe, torch.device("cpu"))
    task.step_times = []
    with tempfile.TemporaryDirectory() as directory:
        run_training(recipe, Path(directory), device="cpu", build_task=lambda *_: task)
        answerer = HearGenerator(Path(directory), torch.device("cpu"))
    rates = {
        "training, harken": BATCH_SIZE / np.diff(task.step_times[1:]).mean(),
        "training, plain": _time_plain_training(baseline, tokenizer, task.dialogues, options.steps),
    }

    baseline.eval().load_state_dict(task.model.backbone.pretrained.state_dict())
    test_dialogues = read_dialogues(options.data / "avsd" / "test_set4DSTC7-AVSD.json")[
        : options.dialogues
    ]
    start_time = time.perf_counter()
    generate_answers(test_dialogues, answerer, None, PAPER_DECODING, ProcessGroup("cpu"))
    rates["generation, harken"] = len(test_dialogues) / (time.perf_counter() - start_time)
    start_time = time.perf_counter()
    for dialogue in test_dialogues:
        inputs = tokenizer(
            _format_dialogue(answerer.model.prepare_dialogue(dialogue)), return_tensors="pt"
        )
        baseline.generate(**inputs, num_beams=5, max_new_tokens=20, length_penalty=0.3)
    rates["generation, plain"] = len(test_dialogues) / (time.perf_counter() - start_time)
    print(json.dumps({f"{name} (per s)": round(rate, 2) for name, rate in rates.items()}))


if __name__ == "__main__":
    main()

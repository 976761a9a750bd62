"""`harken.generate`: answers to an AVSD file, in the challenge's result format."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

from harken.environment import require_train_extra
from harken.errors import UsageError
from harken.files import check_output_file
from harken.formats.dialogues import AvsdDialogue, expand_turns, read_dialogues, write_dialogues
from harken.formats.features import FeatureDirectory
from harken.generators.dialogue import PAPER_DECODING, Decoding
from harken.progress import report_progress

if TYPE_CHECKING:
    from harken.hear.answering import HearGenerator
    from harken.runtime.devices import ProcessGroup

_MAX_BEAMS_PER_BATCH = 160  # Heuristic: 32 dialogues at the paper's 5 beams.


@dataclass(frozen=True)
class Generation:
    """The answer count and the inputs used. The challenge ranks systems by their text inputs."""

    answers: int
    caption: bool
    summary: bool
    features: str | None
    decoding: Decoding


def generate(
    model: str | Path,
    dialogs: str | Path,
    out: str | Path,
    *,
    features: str | Path | None = None,
    turns: str = "last",
    checkpoint: str = "best",
    decoding: Decoding = PAPER_DECODING,
    overwrite: bool = False,
    backbone: str | None = None,
    device: str | None = None,
) -> Generation:
    """Answer the "last" turn of each dialogue, or "all" turns, each given its reference history.

    `backbone` names the "module:Class" that the checkpoint may import. Returns a summary. Raises
    UsageError if `out` cannot be written, `features` do not fit or that class is not named.
    """
    require_train_extra("Generating answers with a HEAR checkpoint")
    from harken.hear.answering import HearGenerator
    from harken.runtime.devices import ProcessGroup

    if turns not in ("last", "all") or checkpoint not in ("best", "last"):
        raise UsageError("turns should be last or all, and checkpoint best or last.")
    dialogues, path = read_dialogues(Path(dialogs)), Path(out)
    if path.resolve().is_file() and path.resolve().samefile(dialogs):
        raise UsageError(f"{out} is the file of dialogues. Name another --out.")
    check_output_file(path, overwrite)
    processes, is_last = ProcessGroup(device), checkpoint == "last"
    directory = FeatureDirectory(Path(features)) if features else None
    generator = HearGenerator(
        Path(model), processes.device, use_last_checkpoint=is_last, backbone=backbone
    )
    source = str(features or "a command without --features")
    generator.check_feature_kind(directory.kind if directory else None, source)
    return write_answers(path, dialogues, turns == "all", generator, directory, decoding, processes)


def write_answers(
    output_path: Path,
    dialogues: Sequence[AvsdDialogue],
    all_turns: bool,
    generator: HearGenerator,
    features: FeatureDirectory | None,
    decoding: Decoding,
    processes: ProcessGroup,
) -> Generation:
    """Write `dialogues` with generated answers to `output_path`, and return a summary."""
    inputs = expand_turns(dialogues) if all_turns else dialogues
    answers, outputs = iter(generate_answers(inputs, generator, features, decoding, processes)), []
    for dialogue in dialogues:
        start = 0 if all_turns else len(dialogue.turns) - 1
        new_turns = tuple(replace(turn, answer=next(answers)) for turn in dialogue.turns[start:])
        outputs.append(replace(dialogue, turns=dialogue.turns[:start] + new_turns))
    uses_caption, uses_summary = (
        field in generator.model.settings.context and any(getattr(d, field) for d in dialogues)
        for field in ("caption", "summary")
    )
    kind_name = features.kind.name if features else None
    generation = Generation(len(inputs), uses_caption, uses_summary, kind_name, decoding)
    if processes.is_main_process:
        write_dialogues(output_path, outputs, {"harken": asdict(generation)})
    return generation


def generate_answers(
    dialogues: Sequence[AvsdDialogue],
    generator: HearGenerator,
    features: FeatureDirectory | None,
    decoding: Decoding,
    processes: ProcessGroup,
) -> list[str]:
    """Return the answer to each dialogue's last question, batched by length across processes."""
    from harken.hear.model import estimate_prompt_length

    videos = [dialogue.video for dialogue in dialogues]
    step_counts = features.validate_clips(videos) if features else {}
    prompts = [generator.model.prepare_dialogue(dialogue) for dialogue in dialogues]
    scores = generator.compute_audio_scores(prompts)
    order = sorted(
        range(len(prompts)),
        key=lambda index: (
            step_counts.get(videos[index], 0) + estimate_prompt_length(prompts[index])
        ),
    )
    batch_size = max(1, _MAX_BEAMS_PER_BATCH // decoding.beams)
    batches = processes.select_shard(list(batched(order, batch_size, strict=False)))
    indexed_answers: list[tuple[int, str]] = []
    for batch_index, indices in enumerate(batches):
        report_progress("Answering", batch_index, len(batches))
        clips = [features.load_clip(videos[index]) for index in indices] if features else []
        answers = generator.generate_answers(
            [prompts[i] for i in indices], clips, [scores[i] for i in indices], decoding
        )
        indexed_answers += zip(indices, answers, strict=True)
    report_progress("Answering", 1)
    return [answer for _, answer in sorted(processes.gather_results(indexed_answers))]

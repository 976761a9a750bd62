"""`harken train`, `harken extract`, `harken generate` and `harken grid`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from harken.cli import console, options
from harken.environment import require_train_extra
from harken.errors import UsageError

_OverridesOption = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", description="Override one recipe setting."),
]
_BeamsOption = Annotated[int, Option(ge=1, le=64, description="The beam width. 1 is greedy.")]
_MaxLengthOption = Annotated[int, Option(ge=1, le=120, description="Maximum tokens per answer.")]
_LengthPenaltyOption = Annotated[
    float, Option(ge=0, description="Added to an answer's log-probability for each token.")
]


def _is_main_process() -> bool:
    """Return whether this process prints the results. Under torchrun, only rank 0 does."""
    return os.environ.get("RANK", "0") == "0"


def train_model(
    recipe: Annotated[str, Argument(description="A TOML file, or a packaged recipe's name.")],
    overrides: _OverridesOption = None,
    out: Annotated[Path | None, Option(description="By default, runs/RECIPE.")] = None,
    resume: Annotated[bool, Option("--resume", description="Continue the run.")] = False,
    device: options.DeviceOption = None,
) -> None:
    """Train a model from a recipe."""
    from harken import training

    run_directory = training.train(recipe, overrides or (), out=out, resume=resume, device=device)
    if _is_main_process():
        print(run_directory)


def extract_features(
    media_dir: Annotated[Path, Argument(description="A directory of video or audio files.")],
    out: Annotated[Path, Option(description="The feature directory. Reruns resume.")],
    exclude: options.ExcludeOption = None,
    track: options.TrackOption = None,
    device: options.DeviceOption = None,
) -> None:
    """Write time-aligned audio and video features."""
    from harken import research

    with console.show_progress("Extracting"):
        result = research.extract(media_dir, out, track=track, device=device, exclude=exclude or ())
    if _is_main_process():
        for failure in result.failures:
            console.print_error(failure.error)
        counts = f"{result.written} written, {result.kept} already there"
        console.print_message(f"{out}: {counts}, {len(result.failures)} failed.")
        if result.failures:
            raise Exit(1)


def generate_answers(
    model: Annotated[Path, Option(description="A run directory from `harken train hear-...`.")],
    dialogs: Annotated[Path, Option(description="An AVSD file.")],
    out: Annotated[Path, Option(description="The result file, in the challenge's format.")],
    features: Annotated[
        Path | None,
        Option(description="A feature directory of the kind that the model was trained on."),
    ] = None,
    turns: Annotated[str, Option(description="The turns to answer: last or all.")] = "last",
    checkpoint: Annotated[str, Option(description="best (by validation loss) or last.")] = "best",
    beams: _BeamsOption = 5,
    max_length: _MaxLengthOption = 20,
    length_penalty: _LengthPenaltyOption = 0.3,
    overwrite: options.OverwriteOption = False,
    backbone: Annotated[
        str | None,
        Option(
            metavar="MODULE:CLASS", description="The custom backbone that the model may import."
        ),
    ] = None,
    device: options.DeviceOption = None,
) -> None:
    """Answer the questions of an AVSD file."""
    from harken import research
    from harken.generators.dialogue import Decoding

    with console.show_progress("Answering"):
        result = research.generate(
            model,
            dialogs,
            out,
            features=features,
            turns=turns,
            checkpoint=checkpoint,
            decoding=Decoding(max_length, beams, length_penalty),
            overwrite=overwrite,
            backbone=backbone,
            device=device,
        )
    if _is_main_process():
        console.print_message(
            f"{out}: {result.answers} answers. Caption {'used' if result.caption else 'not used'}; "
            f"summary {'used' if result.summary else 'not used'}; "
            f"features: {result.features or 'none'}."
        )


def run_grid(
    rows: Annotated[str, Argument(description="A TOML file, or a name such as table-3.")],
    out: Annotated[Path, Option(description="The output directory. Reruns resume.")],
    recipe: Annotated[
        str | None, Option(description="The HEAR recipe of each row that names none.")
    ] = None,
    overrides: _OverridesOption = None,
    seeds: Annotated[str, Option(description="Random seeds, separated by commas.")] = "0,1,2",
    only: Annotated[list[str] | None, Option(description="Run only these rows.")] = None,
    test: Annotated[
        list[Path] | None, Option(description="An AVSD file with answers. By default, data.valid.")
    ] = None,
    refs: Annotated[
        list[Path] | None,
        Option(description="For each --test, the references of its last turns, which it may hide."),
    ] = None,
    audio_questions: Annotated[
        bool, Option("--audio-questions", description="Also score the audio-related questions.")
    ] = False,
    baseline: Annotated[
        str | None, Option(metavar="ROW", description="Add paired differences from this row.")
    ] = None,
    metrics: Annotated[
        str, Option(description="Fields of `harken score`, or exact.")
    ] = "bleu_1,rouge_l,cider",
    beams: _BeamsOption = 5,
    max_length: _MaxLengthOption = 20,
    length_penalty: _LengthPenaltyOption = 0.3,
    device: options.DeviceOption = None,
) -> None:
    """Train and score each row of settings with each seed, and write the table."""
    require_train_extra("Running a grid")
    from harken.generators.dialogue import Decoding
    from harken.research.grid import Grid, read_grid_rows

    if not all(seed.strip().isdecimal() for seed in seeds.split(",")):
        raise UsageError(f"--seeds {seeds} is not a list of numbers such as 0,1,2.")
    table = Grid(
        read_grid_rows(rows),
        recipe,
        overrides or (),
        sorted({int(seed) for seed in seeds.split(",")}),
        test or (),
        [name.strip() for name in metrics.split(",")],
        Decoding(max_length, beams, length_penalty),
        only or (),
        refs or (),
        audio_questions,
        baseline,
    ).run_experiments(out, device)
    if _is_main_process():
        print(table, end="")

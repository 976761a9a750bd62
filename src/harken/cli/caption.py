"""`harken caption`: one sentence about the sound of each file."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

from typer import Exit, Option

from harken.cli import console, options
from harken.errors import MediaError, UsageError
from harken.records import Failure


def caption_files(
    paths: options.InputPaths,
    json: options.JsonOption = False,
    format: Annotated[
        Literal["csv"] | None,
        Option(description="Write DCASE's table: file_name,caption_predicted."),
    ] = None,
    fix: Annotated[bool, Option(description="Correct the captions with `harken fix`.")] = True,
    exclude: options.ExcludeOption = None,
    start: options.StartOption = None,
    end: options.EndOption = None,
    track: options.TrackOption = None,
    model: Annotated[str | None, Option(description="A trained captioner's directory.")] = None,
    sound_classifier: options.ClassifierOption = None,
    device: options.DeviceOption = None,
) -> None:
    """Describe the sound of each file in one sentence, and of a long file segment by segment."""
    from harken.formats.tables import format_csv_row
    from harken.media import find_recordings

    if json and format:
        raise UsageError("Pass --json or --format, not both.")
    if model and Path(model).is_dir() and not Path(model, "captioner.safetensors").is_file():
        raise UsageError(
            f"--model {model} contains no captioner. Pass a run of `harken train captioner`."
        )
    inputs = find_recordings(paths, exclude or ())
    name_counts = Counter(relative_path for _, relative_path in inputs)
    assistant, has_failures = options.create_assistant(model, sound_classifier, device), False
    if format:
        print(format_csv_row(["file_name", "caption_predicted"]), end="", flush=True)
    for source, relative_path in console.track_progress(inputs, len(inputs), "Files"):
        try:
            result = assistant.caption(source, corrected=fix, start=start, end=end, track=track)
        except MediaError as error:
            has_failures = True
            console.print_failure(Failure(str(source), str(error)), include_json=json)
            continue
        if format:
            # Inputs with the same relative path keep their full paths, so that rows stay distinct.
            name = relative_path if name_counts[relative_path] == 1 else source
            print(format_csv_row([name.as_posix(), result.caption]), end="", flush=True)
        elif json:
            print(console.format_json(result), flush=True)
        else:
            print(console.format_caption(result, include_path=paths != [source]), flush=True)
    if has_failures:
        raise Exit(1)

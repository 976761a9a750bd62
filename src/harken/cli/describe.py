"""`harken describe`: a catalogue row for each file."""

from typing import Annotated, Literal

from typer import Exit, Option

from harken.cli import console, options
from harken.errors import MediaError, UsageError
from harken.records import Failure

_CSV_COLUMNS = "media", "date", "date_source", "duration", "language", "description", "tags"


def describe_files(
    paths: options.InputPaths,
    json: options.JsonOption = False,
    format: Annotated[Literal["csv"] | None, Option(description="Print a table.")] = None,
    exclude: options.ExcludeOption = None,
    track: options.TrackOption = None,
    model: options.ModelOption = None,
    sound_classifier: options.ClassifierOption = None,
    device: options.DeviceOption = None,
    speech_model: options.SpeechModelOption = None,
    language: options.LanguageOption = None,
    translate: options.TranslateOption = False,
    hotwords: options.HotwordsOption = None,
) -> None:
    """Print each file's date, duration, language, description and tags."""
    from harken.formats.tables import format_csv_row
    from harken.media import find_recordings

    if json and format:
        raise UsageError("Pass --json or --format, not both.")
    inputs, has_failures = find_recordings(paths, exclude or (), visual=True), False
    assistant = options.create_assistant(
        model,
        sound_classifier,
        device,
        speech_model=speech_model,
        language=language,
        translate=translate,
        hotwords=hotwords,
    )
    if format:
        print(format_csv_row(_CSV_COLUMNS), end="", flush=True)
    for source, _ in console.track_progress(inputs, len(inputs), "Files"):
        try:
            row = assistant.describe(source, track=track)
        except MediaError as error:
            has_failures = True
            console.print_failure(Failure(str(source), str(error)), include_json=json)
            continue
        if format:
            cells = vars(row) | {"language": row.language or "", "tags": ", ".join(row.tags)}
            print(format_csv_row(str(cells[name]) for name in _CSV_COLUMNS), end="", flush=True)
        else:
            print(
                console.format_json(row) if json else console.format_catalogue_row(row), flush=True
            )
    if has_failures:
        raise Exit(1)

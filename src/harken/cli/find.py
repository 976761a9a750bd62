"""`harken find`: searching files and directories."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Exit, Option

from harken.cli import console, options
from harken.errors import UsageError
from harken.files import check_output_directory
from harken.records import Failure, Moment


def find_moments(
    paths: options.InputPaths,
    query: Annotated[
        str,
        Option(
            "--query", "-q", description='Such as "baby giggling" or "someone mentions the keys".'
        ),
    ],
    top: Annotated[int, Option(description="The maximum number of results.")] = 10,
    json: options.JsonOption = False,
    format: Annotated[
        Literal["csv", "edl", "m3u"] | None,
        Option(description="Print the results for a spreadsheet, a video editor or a player."),
    ] = None,
    export_clips: Annotated[
        Path | None, Option(metavar="DIR", description="Write one media file for each result.")
    ] = None,
    speech: options.SearchSpeechOption = True,
    visual: options.SearchVisualOption = True,
    exclude: options.ExcludeOption = None,
    index: Annotated[bool, Option(description="Index new and changed files first.")] = True,
    start: options.StartOption = None,
    end: options.EndOption = None,
    track: options.TrackOption = None,
    model: options.ModelOption = None,
    sound_classifier: options.ClassifierOption = None,
    device: options.DeviceOption = None,
    speech_model: options.SpeechModelOption = None,
    language: options.LanguageOption = None,
    translate: options.TranslateOption = False,
    hotwords: options.HotwordsOption = None,
) -> None:
    """Find moments by sound, speech, picture or on-screen text, best first."""
    from harken.library.exports import format_moments
    from harken.library.sources import is_missing
    from harken.media.directories import is_empty_directory

    if json and format:
        raise UsageError("Pass --json or --format, not both.")
    if export_clips:
        check_output_directory(export_clips, "--export-clips")
    assistant = options.create_assistant(
        model,
        sound_classifier,
        device,
        speech_model=speech_model,
        language=language,
        translate=translate,
        hotwords=hotwords,
    )
    failures: list[Failure] = []
    with console.show_progress(logged_stage="New files"):
        moments = assistant.find(
            paths,
            query,
            top,
            speech=speech,
            visual=visual,
            exclude=exclude or (),
            index=index,
            start=start,
            end=end,
            track=track,
            on_failure=failures.append,
        )
    if format:
        print(format_moments(moments, format), end="", flush=True)
    for moment in () if format else moments:
        print(console.format_json(moment) if json else _format_line(moment), flush=True)
    # If every input is missing or empty, nothing was searched, and the failures say why.
    has_input = any(not is_missing(str(path)) and not is_empty_directory(path) for path in paths)
    if has_input and (not moments or moments[0].low_confidence):
        scope = " in what could be read" if failures else ""
        caveat = " These results have low confidence." if moments else ""
        console.print_message(f"No good match for {query!r}{scope}.{caveat}")
    if export_clips and moments:
        with console.show_progress():
            results = assistant.export_clips(moments, export_clips, track=track)
        failures += [result for result in results if isinstance(result, Failure)]
        clip_count = sum(isinstance(result, Path) for result in results)
        console.print_message(f"Clips written to {export_clips}: {clip_count}.")
    for failure in failures:
        console.print_failure(failure, include_json=json)
    if failures:
        raise Exit(1)


def _format_line(moment: Moment) -> str:
    prefix = {"visual": "seen: ", "ocr": "on screen: "}.get(moment.modality, "")
    return console.format_moment(replace(moment, text=prefix + moment.text))

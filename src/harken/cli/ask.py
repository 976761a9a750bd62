"""`harken ask` and `harken chat`."""

import io
import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from harken.assistant.input_validation import validate_text
from harken.cli import console, options
from harken.errors import UsageError
from harken.records import Answer, Failure

if TYPE_CHECKING:
    from harken.assistant.conversation import Conversation
    from harken.assistant.engine import Harken, RecordingOptions


def answer_questions(
    file: Annotated[str | None, Argument(description="A video or an audio file.")] = None,
    questions: Annotated[list[str] | None, Argument(description="One or more, in order.")] = None,
    batch: Annotated[Path | None, Option(description="JSON Lines: media and question.")] = None,
    json: options.JsonOption = False,
    start: options.StartOption = None,
    end: options.EndOption = None,
    track: options.TrackOption = None,
    model: options.ModelOption = None,
    api_base: options.ApiBaseOption = None,
    local_model: options.LocalModelOption = None,
    sound_classifier: options.ClassifierOption = None,
    device: options.DeviceOption = None,
    speech_model: options.SpeechModelOption = None,
    language: options.LanguageOption = None,
    translate: options.TranslateOption = False,
    hotwords: options.HotwordsOption = None,
) -> None:
    """Answer questions about a video or an audio file."""
    recording_options: RecordingOptions = {"start": start, "end": end, "track": track}
    create_assistant = partial(
        options.create_assistant,
        model,
        sound_classifier,
        api_base=api_base,
        local_model=local_model,
        speech_model=speech_model,
        language=language,
        translate=translate,
        hotwords=hotwords,
    )
    if batch and not file:
        _answer_batch(batch, create_assistant, device, recording_options)
        return
    if batch or not file or not questions:
        raise UsageError(
            'Pass a file and a question: harken ask clip.mp4 "What do you hear?". '
            "Or pass only --batch ROWS.jsonl."
        )
    questions = list(map(validate_text, questions))  # Fails before any model loads.
    conversation = create_assistant(device).chat(file, **recording_options)
    for question in questions:
        if json:
            with console.show_progress():
                answer = conversation.ask(question)
            print(console.format_json(answer), flush=True)
            continue
        if len(questions) > 1:
            print(f"> {question}")
        _stream_answer(conversation, question)


def _answer_batch(
    path: Path,
    create_assistant: Callable[[str | None], Harken],
    device: str | None,
    recording_options: RecordingOptions,
) -> None:
    from harken.formats.questions import read_question_rows

    rows = read_question_rows(path)
    if "RANK" not in os.environ:  # Without torchrun, torch need not be imported.
        _print_results(create_assistant(device).ask_batch(rows, **recording_options), len(rows))
        return
    from harken.assistant.batches import answer_rows_sharded
    from harken.runtime.devices import ProcessGroup

    process_group = ProcessGroup(device)
    assistant = create_assistant(str(process_group.device))
    answer_shard = partial(assistant.ask_batch, **recording_options)
    results = answer_rows_sharded(rows, answer_shard, process_group)
    if process_group.is_main_process:
        _print_results(results, len(rows))


def _print_results(results: Iterable[Answer | Failure], row_count: int) -> None:
    failure_count = 0
    for result in console.track_progress(results, row_count, "Answering"):
        failure_count += isinstance(result, Failure)
        print(console.format_json(result), flush=True)
    if failure_count:
        console.print_error(f'{failure_count} of {row_count} rows failed; see their "error".')
        raise Exit(1)


def run_chat(
    file: Annotated[str, Argument(description="A video or an audio file.")],
    start: options.StartOption = None,
    end: options.EndOption = None,
    track: options.TrackOption = None,
    model: options.ModelOption = None,
    api_base: options.ApiBaseOption = None,
    local_model: options.LocalModelOption = None,
    sound_classifier: options.ClassifierOption = None,
    device: options.DeviceOption = None,
    speech_model: options.SpeechModelOption = None,
    language: options.LanguageOption = None,
    translate: options.TranslateOption = False,
    hotwords: options.HotwordsOption = None,
) -> None:
    """Ask about a file interactively, one question at a time."""
    assistant = options.create_assistant(
        model,
        sound_classifier,
        device,
        api_base=api_base,
        local_model=local_model,
        speech_model=speech_model,
        language=language,
        translate=translate,
        hotwords=hotwords,
    )
    conversation = assistant.chat(file, start=start, end=end, track=track)
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    is_interactive = sys.stdin.isatty()
    if is_interactive:
        console.print_message("Ask about the file. Ctrl-D, or the word quit, ends the chat.")
    while True:
        try:
            question = input("> " if is_interactive else "").strip()
        except EOFError:
            return
        if question.lower() in ("quit", "exit"):
            return
        try:
            if question:
                _stream_answer(conversation, question)
        except UsageError as error:
            console.print_error(error)


def _stream_answer(conversation: Conversation, question: str) -> None:
    with console.show_progress():
        for chunk in conversation.stream(question):
            print(chunk, end="", flush=True)
    assert conversation.last is not None
    print(f"\n{console.format_evidence(conversation.last)}", end="", flush=True)

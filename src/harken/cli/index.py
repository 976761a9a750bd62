"""`harken index`: building the search index without a query."""

from typing import Annotated

from typer import Exit, Option

from harken.cli import console, options
from harken.environment import ONNX_DEVICE, TORCH_CPU_DEVICE, get_launcher_shard


def index_files(
    paths: options.InputPaths,
    json: options.JsonOption = False,
    speech: options.SearchSpeechOption = True,
    visual: options.SearchVisualOption = True,
    exclude: options.ExcludeOption = None,
    prune: Annotated[
        bool,
        Option(
            "--prune",
            description="Also remove deleted files outside PATHS, and other models' entries.",
        ),
    ] = False,
    track: options.TrackOption = None,
    model: options.ModelOption = None,
    sound_classifier: options.ClassifierOption = None,
    device: options.DeviceOption = None,
    speech_model: options.SpeechModelOption = None,
    language: options.LanguageOption = None,
    translate: options.TranslateOption = False,
    hotwords: options.HotwordsOption = None,
) -> None:
    """Build or refresh the index that `find` searches. An interrupted run resumes."""
    rank, process_count = get_launcher_shard()
    if process_count > 1:
        device = _select_process_device(device)
    assistant = options.create_assistant(
        model,
        sound_classifier,
        device,
        speech_model=speech_model,
        language=language,
        translate=translate,
        hotwords=hotwords,
    )
    with console.show_progress():
        report = assistant.index(
            paths, speech=speech, visual=visual, exclude=exclude or (), track=track, prune=prune
        )
    for warning in report.warnings:
        console.print_message(warning)
    for failure in report.failures:
        console.print_error(failure.error)
    prefix = f"Process {rank + 1} of {process_count}: " if process_count > 1 else ""
    summary = (
        f"{prefix}{report.indexed} indexed, {report.unchanged} unchanged, "
        f"{report.removed} removed, {len(report.failures)} failed."
    )
    print(console.format_json(report) if json else summary)
    if report.failures:
        raise Exit(1)


def _select_process_device(device: str | None) -> str:
    """Return the CPU, or the GPU that the launcher assigned to this process."""
    from harken.runtime.inference import resolve_inference_device

    if (name := resolve_inference_device(device)) in (ONNX_DEVICE, TORCH_CPU_DEVICE):
        return name
    from harken.runtime.devices import ProcessGroup

    return str(ProcessGroup(name).device)

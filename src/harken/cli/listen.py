"""`harken listen`: sound events, transcripts and subtitles."""

import math
import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Exit, Option

from harken.cli import console, options
from harken.errors import MediaError, UsageError
from harken.files import find_disk_write_error
from harken.records import Failure, Hearing

if TYPE_CHECKING:
    from harken.assistant.engine import Harken, RecordingOptions
    from harken.cli.outputs import OutputWriter, SidecarPaths
    from harken.formats.provenance import Provenance

_TextFormat = Literal["srt", "vtt", "txt"]
_SOUND_CUE_LANGUAGE = _TRANSLATION_LANGUAGE = "en"


class _Outcome(StrEnum):
    """What happened to one input. The values are the summary's words."""

    PRINTED = "analysed"
    WRITTEN = "written"
    KEPT = "up to date"
    EMPTY = "with nothing to subtitle"
    FAILED = "failed"


def analyze_audio(
    paths: options.InputPaths,
    json: options.JsonOption = False,
    format: Annotated[
        _TextFormat | None,
        Option(description="Write subtitles (srt, vtt), or a transcript with speakers (txt)."),
    ] = None,
    speech: Annotated[bool, Option(description="Transcribe speech.")] = True,
    sound_cues: Annotated[
        bool, Option(description="Include sounds, such as a dog barking, with the words.")
    ] = True,
    sidecar: Annotated[
        bool,
        Option("--sidecar", description="Write NAME.LANGUAGE.srt, or --format, beside each input."),
    ] = False,
    out: Annotated[
        Path | None,
        Option(
            description="Write one file per input to this directory. Up-to-date files are kept."
        ),
    ] = None,
    overwrite: Annotated[
        bool,
        Option(
            "--overwrite", description="Replace existing outputs, even edited or unrelated ones."
        ),
    ] = False,
    exclude: options.ExcludeOption = None,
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
    """List the sounds and the speech in files, with timestamps."""
    from harken.cli.outputs import (
        OutputConflictError,
        OutputWriter,
        SidecarPaths,
        build_output_paths,
    )
    from harken.media import find_recordings

    for first, second, is_conflict in (
        ("--json", "--format", json and format),
        ("--json", "--sidecar", json and sidecar),
        ("--out", "--sidecar", out and sidecar),
        ("--no-speech", "--no-sound-cues", not (speech or sound_cues)),
    ):
        if is_conflict:
            raise UsageError(f"Pass {first} or {second}, not both.")
    format = format or ("srt" if sidecar else None)
    inputs = find_recordings(paths, exclude or ())
    if format and len(inputs) > 1 and not (out or sidecar):
        raise UsageError(
            f"--format {format} writes one file per input: add --out DIR or --sidecar."
        )
    suffix = f".{format or ('json' if json else 'txt')}"
    targets = build_output_paths(inputs, out, suffix) if out else [None] * len(inputs)
    sidecars = SidecarPaths([source for source, _ in inputs], suffix) if sidecar else None

    assistant = options.create_assistant(
        model,
        sound_classifier,
        device,
        speech_model=speech_model,
        language=language,
        translate=translate,
        hotwords=hotwords,
    )
    recording_options: RecordingOptions = {"start": start, "end": end, "track": track}
    listener = _Listener(assistant, recording_options, speech, sound_cues, json, format, translate)
    writer = OutputWriter(assistant.models.analysis_cache, overwrite=overwrite)
    outcomes = Counter[_Outcome]()
    pairs = zip(inputs, targets, strict=True)
    for (source, _), target in console.track_progress(pairs, len(inputs), "Files"):
        outcome = _Outcome.FAILED
        try:
            if sidecars:
                outcome = listener.update_sidecar(source, sidecars, writer)
            elif target:
                outcome = listener.update_output(source, target, writer)
            else:
                print(listener.render_hearing(listener.listen(source)), end="", flush=True)
                outcome = _Outcome.PRINTED
        except (MediaError, OutputConflictError) as error:
            console.print_failure(Failure(str(source), str(error)), include_json=json and not out)
        except OSError as error:
            if not (target or sidecars) or find_disk_write_error(error):
                raise  # Every later file would fail in the same way.
            name = target or f"The sidecar of {source}"
            console.print_error(f"{name} could not be written ({error.strerror or error}).")
        outcomes[outcome] += 1
    if any(map(os.path.isdir, paths)):
        counts = ", ".join(f"{outcomes[item]} {item}" for item in _Outcome if outcomes[item])
        console.print_message(f"{len(inputs)} file{'s' * (len(inputs) != 1)}: {counts}.")
    if outcomes[_Outcome.FAILED]:
        raise Exit(1)


@dataclass
class _Listener:
    """Analyses inputs, and renders and writes their outputs, with one run's options."""

    assistant: Harken
    recording_options: RecordingOptions
    speech: bool
    sound_cues: bool
    use_json: bool
    format: _TextFormat | None
    translate: bool

    def listen(self, source: Path) -> Hearing:
        hearing = self.assistant.listen(source, speech=self.speech, **self.recording_options)
        return hearing if self.sound_cues else replace(hearing, sounds=[])

    def render_hearing(self, hearing: Hearing) -> str:
        if self.use_json:
            return f"{console.format_json(hearing)}\n"
        if not self.format:
            return console.format_hearing(hearing)
        from harken.analysis.sound.hedging import format_sound_cue
        from harken.formats.subtitles import format_subtitles
        from harken.formats.transcripts import format_transcript

        if self.format == "txt":
            return format_transcript(hearing, format_sound_cue)
        return format_subtitles(hearing, self.format, format_sound_cue)

    def update_output(self, source: Path, target: Path, writer: OutputWriter) -> _Outcome:
        provenance = self._describe_input(source, target, writer)
        if _keep_output(source, target, provenance, writer):
            return _Outcome.KEPT
        return self._write_output(source, target, provenance, self.listen(source), writer)

    def update_sidecar(
        self, source: Path, sidecars: SidecarPaths, writer: OutputWriter
    ) -> _Outcome:
        """Write the sidecar of `source`, whose name depends on the language that is detected."""
        from harken.cli.outputs import OutputConflictError, archive_superseded_output

        default_target = sidecars.build_path(source, _SOUND_CUE_LANGUAGE)
        provenance = self._describe_input(source, default_target, writer)
        sidecars.check_writable(source)
        for candidate in sidecars.list_existing(source):
            with suppress(OutputConflictError):  # It may be the user's own, in another language.
                if _keep_output(source, candidate, provenance, writer):
                    return _Outcome.KEPT
        hearing = self.listen(source)
        empty_hearing = replace(hearing, sounds=[], speech=[])
        if self.render_hearing(hearing) == self.render_hearing(empty_hearing):
            console.print_message(f"{source} has nothing to subtitle, so it gets no sidecar.")
            return _Outcome.EMPTY
        language = _TRANSLATION_LANGUAGE if self.translate else hearing.language
        target = sidecars.build_path(source, language) if language else default_target
        outcome = self._write_output(source, target, provenance, hearing, writer)
        # Players and `find` would still use a sidecar that was made with the wrong language.
        for candidate in sidecars.list_existing(source) if self.speech else ():
            is_other_file = candidate.exists() and not candidate.samefile(target)
            if is_other_file and (backup := archive_superseded_output(candidate, provenance)):
                console.print_message(f"{target} replaces {candidate}, which is now {backup}.")
        return outcome

    @cached_property
    def _run_options(self) -> dict[str, Any]:
        """Every option and model that affects an output, for its provenance record."""
        from harken import __version__
        from harken.analysis.sound.enrollment.store import list_sounds
        from harken.analysis.spans import parse_span

        span = parse_span(self.recording_options["start"], self.recording_options["end"])
        analysers = self.assistant.models.analysers
        return {
            "version": __version__,
            "format": self.format,
            "sound_cues": self.sound_cues,
            "start": span.start,
            "end": span.end if math.isfinite(span.end) else None,
            "track": self.recording_options["track"],
            "translate": self.speech and self.translate,
            "sound_classifier": analysers.sound_classifier.fingerprint,
            "enrolled_sounds": {sound.name: sound.sha256 for sound in list_sounds()},
            "transcriber": analysers.transcription_key if self.speech else None,
        }

    def _describe_input(self, source: Path, target: Path, writer: OutputWriter) -> Provenance:
        if not os.access(source, os.R_OK):
            self.assistant.open_recording(source)  # Raises the input's error, before any conflict.
        # Without --format, an output contains the input's path.
        path_option = {} if self.format else {"media": str(source)}
        return writer.describe_input(source, target, self._run_options | path_option)

    def _write_output(
        self,
        source: Path,
        target: Path,
        provenance: Provenance,
        hearing: Hearing,
        writer: OutputWriter,
    ) -> _Outcome:
        provenance = replace(provenance, warnings=hearing.warnings)
        content = self.render_hearing(hearing).encode(errors="backslashreplace")
        if backup := writer.write_output(source, target, provenance, content):
            console.print_message(f"{source} has changed. The previous {target} is now {backup}.")
        return _Outcome.WRITTEN


def _keep_output(source: Path, target: Path, provenance: Provenance, writer: OutputWriter) -> bool:
    """Return whether `target` is up to date, and if so print that and its recorded warnings."""
    if recorded := writer.keep_if_current(source, target, provenance):
        for message in (f"Keeping {target}, which is up to date.", *recorded.warnings):
            console.print_message(message)
    return recorded is not None

"""`Harken`: the public API over one set of models."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack, cast

import numpy as np

from harken.analysis.file_cache import remove_recordings
from harken.analysis.recording import FileAnalysis, Recording
from harken.analysis.sound.enrollment.registry import read_example
from harken.analysis.sound.enrollment.store import StoredSound, delete_sound, list_sounds
from harken.analysis.spans import FULL_SPAN, Span, TimeValue, parse_span
from harken.analysis.speech.options import SpeechKeywords
from harken.assistant.batches import answer_rows
from harken.assistant.catalogue import describe_recording
from harken.assistant.conversation import Conversation
from harken.assistant.input_validation import validate_text
from harken.assistant.models import Models
from harken.cache import DISABLED_CACHE
from harken.environment import get_launcher_shard
from harken.errors import MediaError, UsageError
from harken.library.exports import export_clips
from harken.library.index import IndexOptions, LibraryIndex, Paths
from harken.library.phrases import PhraseEncoder
from harken.library.query import parse_query
from harken.library.removal import remove_from_index
from harken.library.search import Search
from harken.library.tables import TableCache
from harken.media import Media, MediaSource
from harken.media.directories import DirectoryScan
from harken.records import (
    Answer,
    Caption,
    CatalogueRow,
    EnrolledSound,
    Failure,
    Hearing,
    IndexReport,
    Moment,
)

_logger = logging.getLogger("harken")
_NO_AUDIO_CAPTION = "Silence: there is no soundtrack."


class RecordingOptions(SpeechKeywords, total=False):
    """The options of every method that takes media. See `Harken.open_recording`."""

    start: TimeValue
    end: TimeValue
    track: int | None
    remember: bool


class LibraryOptions(SpeechKeywords, total=False):
    """The options of `Harken.find` and `Harken.index`."""

    speech: bool
    """False leaves out transcripts and subtitles."""
    visual: bool
    """False leaves out frames, photographs and on-screen text."""
    track: int | None
    exclude: Iterable[str]
    """Globs of files and directories to skip."""
    follow_external_links: bool
    """False ignores links whose targets are outside their input directory."""


class Harken:
    """A set of models, each loaded on first use. Safe to share between threads.

    `model` is "256m", "500m" or a directory from `harken train`. `ear` is the sound classifier:
    such a directory, or any Hugging Face audio-classification model. `device` is "cpu", "cuda" or
    another torch device, or "cpu-torch" for the CPU without int8. Methods raise `MediaError` for
    an unreadable file, and `UsageError` for an invalid argument.

    `speech_model` is a Whisper: "base", "small", a Hugging Face name or a directory. `language` is
    the spoken language's code, `translate` gives English text, and `hotwords` lists names and terms
    to favour. Each method that transcribes takes these four too, and overrides them.

    With `api_base`, the URL of an OpenAI-compatible server, its model `model` is sent the evidence
    and writes the answers. `local_model` then takes the values that `model` otherwise does.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        ear: str | Path | None = None,
        device: str | None = None,
        *,
        api_base: str | None = None,
        local_model: str | Path | None = None,
        **speech_keywords: Unpack[SpeechKeywords],
    ) -> None:
        if api_base is None and local_model is not None:
            raise UsageError("--local-model needs --api-base. Without it, use --model.")
        if api_base is not None and not model:
            raise UsageError("--api-base needs --model, the name of a model on that server.")
        self.models = Models(
            model if api_base is None else local_model, ear, device, **speech_keywords
        )
        if api_base is not None:
            self.models.configure_remote_model(api_base, str(model))
        self._tables = TableCache()
        self._phrase_encoder: tuple[list[StoredSound], PhraseEncoder] | None = None

    def open_recording(
        self,
        media: MediaSource,
        *,
        remember: bool = True,
        start: TimeValue = None,
        end: TimeValue = None,
        track: int | None = None,
        name: str | None = None,
        **speech_keywords: Unpack[SpeechKeywords],
    ) -> Recording:
        """Return `media` as a recording that is analysed on demand.

        `start` and `end` select a span, in seconds or as "12:30". `track` counts audio tracks
        from 1. Unless `remember` is false, results are stored in the user's cache. `name`
        replaces the file's own name in records and warnings.
        """
        span = parse_span(start, end)
        analysers = self.models.analysers.configure_speech(**speech_keywords)
        source = Media(media, track, log_warnings=False)
        cache = self.models.analysis_cache if remember else DISABLED_CACHE
        analysis = FileAnalysis(source, analysers, cache, name or source.name)
        return Recording(analysis).select_span(span)

    def ask(self, media: MediaSource, question: str, **options: Unpack[RecordingOptions]) -> Answer:
        """Return the answer to one question about a video or an audio file."""
        return self.chat(media, **options).ask(question)

    def chat(self, media: MediaSource, **options: Unpack[RecordingOptions]) -> Conversation:
        """Return a new conversation, in which the file is analysed only once."""
        return self.start_conversation(self.open_recording(media, **options))

    def start_conversation(
        self, recording: Recording, history: Iterable[tuple[str, str]] = ()
    ) -> Conversation:
        """Return a conversation that continues the (question, answer) pairs in `history`."""
        return Conversation(self.models, recording, history)

    def ask_batch(
        self, rows: Iterable[Mapping[str, Any]], **options: Unpack[RecordingOptions]
    ) -> Iterator[Answer | Failure]:
        """Yield a result for each row of `media` and `question`, in order and independently."""
        logged_warnings: set[str] = set()  # Rows with different options open a file separately.

        def open_row(media: MediaSource, **row_options: Unpack[RecordingOptions]) -> Recording:
            recording = self.open_recording(media, **(options | row_options))
            recording.analysis.logged_warnings = logged_warnings
            return recording

        return answer_rows(rows, open_row, self.models)

    def listen(
        self, media: MediaSource, *, speech: bool = True, **options: Unpack[RecordingOptions]
    ) -> Hearing:
        """Return a file's timed sound events and, unless `speech` is false, its transcript."""
        return self.open_recording(media, **options).listen(speech=speech)

    def find(
        self,
        paths: Paths,
        query: str,
        top: int = 10,
        *,
        start: TimeValue = None,
        end: TimeValue = None,
        index: bool = True,
        on_failure: Callable[[Failure], None] | None = None,
        on_warning: Callable[[str], None] | None = None,
        **options: Unpack[LibraryOptions],
    ) -> list[Moment]:
        """Return the `top` moments in files and directories that match `query`, best first.

        New files are indexed first, unless `index` is false. The list is empty if nothing matches.
        At the end, each broken or partly readable file goes to `on_failure`. Without one they are
        logged, unless no file could be read, which is an error. Each warning goes to `on_warning`,
        or else is logged.
        """
        parsed_query = parse_query(validate_text(query, "query", "a baby laughing"))
        if top < 1:
            raise UsageError(f"The number of results must be at least 1, not {top}.")
        span, moments = parse_span(start, end), []
        with self._open_index(paths, span, (0, 1), allow_memory=True, **options) as library:
            report = library.refresh_files(analyse=index)
            for store, files in library.group_files().items():
                with store.open_transaction():
                    encoder = self._load_phrase_encoder()
                    search = Search(store, files, encoder, self._tables, span, top)
                    moments += search.find_moments(parsed_query)
        if not on_failure and report.failures and not report.indexed + report.unchanged:
            raise MediaError(report.failures[0].error)
        for warning in report.warnings:
            (on_warning or _logger.warning)(warning)
        for failure in report.failures:
            if on_failure:
                on_failure(failure)
            else:
                _logger.warning(failure.error)
        return sorted(moments, key=lambda moment: -moment.score)[:top]

    def index(
        self, paths: Paths, *, prune: bool = False, **options: Unpack[LibraryOptions]
    ) -> IndexReport:
        """Index new and changed files, remove deleted ones, and return counts and failures.

        `prune` also removes deleted files outside `paths`, and what other models or options stored
        for `paths`. Under a launcher, each process indexes and reports its own share. Raises
        `StorageError` if the index cannot be written, and `MediaError` if there are no media files.
        """
        with self._open_index(paths, FULL_SPAN, get_launcher_shard(), **options) as index:
            return index.refresh_files(prune=prune)

    def export_clips(
        self,
        moments: Iterable[Moment],
        directory: str | os.PathLike[str],
        *,
        track: int | None = None,
    ) -> list[Path | Failure]:
        """Write one new media file for each moment, and return its path or its failure.

        Raises `UsageError` or OSError if `directory` cannot be written.
        """
        return export_clips(
            list(moments),
            Path(directory),
            lambda name: self.open_recording(name, track=track).media,
        )

    def describe(self, media: MediaSource, **options: Unpack[RecordingOptions]) -> CatalogueRow:
        """Return a file's catalogue row: its date, duration, language, description and tags."""
        return self.describe_recording(self.open_recording(media, **options))

    def describe_recording(self, recording: Recording) -> CatalogueRow:
        """Return what `describe` does, for a result of `open_recording`."""
        return describe_recording(recording, self.models)

    def caption(
        self, media: MediaSource, *, corrected: bool = True, **options: Unpack[RecordingOptions]
    ) -> Caption:
        """Return one sentence about the audio. Unless `corrected` is false, `fix` is applied."""
        return self.caption_recording(self.open_recording(media, **options), corrected=corrected)

    def caption_recording(self, recording: Recording, *, corrected: bool = True) -> Caption:
        """Return what `caption` does, for a result of `open_recording`."""
        from harken.captioning.segments import caption_soundtrack
        from harken.correction import fix

        def generate_caption(step_scores: np.ndarray) -> str:
            labels = recording.detect_sounds().labels
            text = self.models.captioner.generate_caption(labels, step_scores)
            return fix(text) if corrected else text

        if recording.media.has_audio:
            text, timed = caption_soundtrack(recording.detect_sounds(), generate_caption)
            text = _format_sentence(text)
        else:
            text, timed = _NO_AUDIO_CAPTION, []
        timed = [replace(segment, caption=_format_sentence(segment.caption)) for segment in timed]
        return Caption(recording.name, text, timed, warnings=recording.analysis.report_warnings())

    def enroll(
        self,
        name: str,
        clips: MediaSource | Iterable[MediaSource],
        *,
        start: TimeValue = None,
        end: TimeValue = None,
        track: int | None = None,
        overwrite: bool = False,
    ) -> EnrolledSound:
        """Register a sound, which later results report under `name`.

        `start` and `end` mark it in each clip. Its audio is kept in HARKEN_DATA_DIR. Silent or
        contradictory clips are refused, as is an enrolled `name` unless `overwrite` is true.
        """
        if isinstance(clips, str | bytes | os.PathLike) or hasattr(clips, "read"):
            clips = [cast(MediaSource, clips)]
        examples = []
        for clip in clips:
            recording = self.open_recording(clip, start=start, end=end, track=track, remember=False)
            examples.append(read_example(recording.media, recording.span, recording.name))
            recording.analysis.report_warnings()
        registry = self.models.analysers.sound_registry
        return registry.enroll_sound(name, examples, overwrite=overwrite)

    def list_enrolled(self) -> list[EnrolledSound]:
        """Return the enrolled sounds in order of name."""
        return [sound.create_record() for sound in list_sounds()]

    def delete_enrolled(self, name: str) -> None:
        """Delete the enrolled sound `name` and its audio."""
        delete_sound(name)

    def remove_from_cache(self, path: str | os.PathLike[str]) -> int:
        """Delete all that is cached or indexed about the file or directory `path`.

        It need not exist. Return the number of recordings removed. Raise OSError or `StorageError`
        if the cache or the index cannot be written.
        """
        indexed_count = remove_from_index(Path(path))
        return max(indexed_count, remove_recordings(self.models.analysis_cache, Path(path)))

    def audio_score(self, questions: Sequence[str] | str) -> list[float]:
        """Return the gate's r for each question: its relevance to the audio, from 0 to 1."""
        questions = [questions] if isinstance(questions, str) else questions
        return self.models.gate.compute_audio_scores(list(map(validate_text, questions)))

    def _load_phrase_encoder(self) -> PhraseEncoder:
        """Return the encoder for the sounds that are enrolled now."""
        sounds, memo = list_sounds(), self._phrase_encoder
        if not memo or memo[0] != sounds:
            memo = sounds, PhraseEncoder(self.models.analysers, self.models.matcher)
            self._phrase_encoder = memo
        return memo[1]

    def _open_index(
        self,
        paths: Paths,
        span: Span,
        shard: tuple[int, int],
        *,
        allow_memory: bool = False,
        speech: bool = True,
        visual: bool = True,
        track: int | None = None,
        exclude: Iterable[str] = (),
        follow_external_links: bool = True,
        **speech_keywords: Unpack[SpeechKeywords],
    ) -> LibraryIndex:
        models, roots = self.models, [paths] if isinstance(paths, str | os.PathLike) else paths
        return LibraryIndex(
            DirectoryScan(roots, exclude, follow_external_links=follow_external_links),
            IndexOptions(speech, visual, span, track, shard),
            models.analysers.configure_speech(**speech_keywords),
            lambda: models.embedder,
            models.analysis_cache,
            allow_memory=allow_memory,
        )


def _format_sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:].rstrip(',')}."

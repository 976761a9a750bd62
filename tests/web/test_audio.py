import openai
import pytest
from openai.types import audio

from harken.analysis.recording import Recording
from harken.records import Speech, Word

STATISTICS = {"mean_log_probability": -0.2, "no_speech_probability": 0.01}
WORDS = [Word(1, 1.4, "Guten"), Word(1.5, 2, "Tag."), Word(4, 5, "Hallo.")]
SEGMENTS = [
    Speech(1.0, 2.0, "Guten Tag.", speaker=1, words=WORDS[:2], **STATISTICS),
    Speech(4.0, 5.0, "Hallo.", speaker=2, words=WORDS[2:], **STATISTICS),
]


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as client:
        yield client


@pytest.fixture
def received_options(monkeypatch):
    """Replace the transcriber with SEGMENTS, and collect the options of each call."""
    options = []

    def transcribe(recording):
        options.append(recording.analysis.analysers.speech_options)
        return SEGMENTS, "de"

    monkeypatch.setattr(Recording, "transcribe", transcribe)
    return options


def transcribe_file(client, file, **options):
    return client.audio.transcriptions.create(model="whisper-1", file=file, **options)


def test_transcript_equals_pythons_and_the_upload_is_deleted(
    client, server, assistant, example, wait_until
):
    stored_paths = set(server.store.directory.iterdir())
    result = transcribe_file(
        client, example, response_format="verbose_json", timestamp_granularities=["word"]
    )
    audio.TranscriptionVerbose.model_validate(result.model_dump(), strict=True)
    (segment,) = assistant.listen(example).speech
    assert (result.text, result.language) == (segment.text, "english")
    assert "kitchen table" in result.text
    assert [(item.start, item.end) for item in result.segments] == [(segment.start, segment.end)]
    assert [Word(item.start, item.end, item.word) for item in result.words] == segment.words
    (statistics,) = result.segments
    assert -1 < statistics.avg_logprob == segment.mean_log_probability < 0
    assert 0 < statistics.no_speech_prob == segment.no_speech_probability < 0.5
    wait_until(lambda: set(server.store.directory.iterdir()) <= stored_paths)


def test_each_response_format_is_parsed_by_the_client(client, example, received_options):
    assert transcribe_file(client, example).text == "Guten Tag. Hallo."
    assert transcribe_file(client, example, response_format="text") == "Guten Tag. Hallo.\n"
    assert transcribe_file(client, example, response_format="srt").startswith("1\n00:00:01,000 -->")
    assert transcribe_file(client, example, response_format="vtt").startswith("WEBVTT\n")
    assert transcribe_file(client, example, response_format="verbose_json").words is None
    diarized = transcribe_file(client, example, response_format="diarized_json")
    audio.TranscriptionDiarized.model_validate(diarized.model_dump(), strict=True)
    assert [segment.speaker for segment in diarized.segments] == ["A", "B"]
    *deltas, done = transcribe_file(client, example, stream=True)
    assert "".join(event.delta for event in deltas) == done.text == "Guten Tag. Hallo."


@pytest.mark.filterwarnings("ignore:deprecated")  # The client deprecates translations.
def test_language_prompt_and_task_reach_the_transcriber(client, example, received_options):
    transcribe_file(client, example, language="de", prompt="Drouet")
    transcribe_file(client, example, languages=["fr"], keywords=["Drouet", "Hurstwood"])
    transcribe_file(client, example, language="", prompt="a" * 999 + "z")
    translation = client.audio.translations.create(
        model="whisper-1", file=example, response_format="verbose_json"
    )
    audio.TranslationVerbose.model_validate(translation.model_dump(), strict=True)
    assert translation.language == "english"
    assert [(item.language, item.hotwords, item.translate) for item in received_options] == [
        ("de", "Drouet", False),
        ("fr", "Drouet, Hurstwood", False),
        (None, "a" * 399 + "z", False),
        (None, "", True),
    ]


def test_file_may_exceed_the_json_limit_and_warnings_are_sent(
    start_server, truncated_example, received_options
):
    server = start_server(max_json_bytes=100)
    for route in ("transcriptions", "translations"):
        files = {"file": truncated_example.read_bytes()}
        assert "harken-warnings" in server.http.post(f"/v1/audio/{route}", files=files).headers


def test_invalid_requests_report_their_cause(client, example, extract_example_track):
    for file, options, expected_message in [
        (("notes.wav", b"words"), {}, "notes.wav is not a video or audio file"),
        (extract_example_track("video"), {}, "has no audio track"),
        (example, {"language": "klingon", "stream": True}, "no language"),
        (example, {"response_format": "xml"}, "response_format: Input should be"),
    ]:
        with pytest.raises(openai.BadRequestError, match=expected_message):
            transcribe_file(client, file, **options)

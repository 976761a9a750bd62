from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import harken
from harken.analysis.speech import transcriber
from harken.analysis.speech.alignment import AlignedWord
from harken.analysis.speech.confidence import PassageEvidence
from harken.analysis.speech.packing import Window
from harken.analysis.speech.transcriber import Transcriber
from harken.errors import ModelError, UsageError
from harken.media import RATE, Media
from harken.progress import watching
from harken.records import INDISTINCT_SPEECH

# 45 s of eSpeak NG reading nine sentences, which have this many words.
LONG_SPEECH_PATH, LONG_SPEECH_WORD_COUNT = Path(__file__).with_name("nine_sentences.opus"), 89
SENTENCE = "I left the keys on the kitchen table."


class CancelledError(Exception):
    pass


@pytest.fixture
def transcribe_file(assistant):
    return lambda path, **options: assistant.open_recording(path, **options).transcribe()[0]


@pytest.fixture
def write_sound(write_media_file):
    return lambda *parts: write_media_file("a.wav", {0: np.concatenate(parts)}, audio="pcm_s16le")


@pytest.fixture
def sentence(example_sound):
    """SENTENCE, from 1 s to 3 s of 4 s."""
    return example_sound[: 4 * RATE]


def join_texts(segments):
    return " ".join(segment.text for segment in segments)


def test_late_speech_keeps_its_word_times(transcribe_file, sentence, write_media_file):
    first, second = transcribe_file(write_media_file("long.m4a", {0: sentence, 70: sentence}))
    assert [word.text for word in second.words] == SENTENCE.split() and second.language == "en"
    assert (first.start, first.end) == pytest.approx((1.1, 3.1), abs=0.25)
    expected = [word.start + 70 for word in first.words]
    assert [word.start for word in second.words] == pytest.approx(expected, abs=0.15)


def test_speech_longer_than_one_window_is_fully_transcribed(transcribe_file):
    words = [word for segment in transcribe_file(LONG_SPEECH_PATH) for word in segment.words]
    assert len(words) == pytest.approx(LONG_SPEECH_WORD_COUNT, rel=0.06)
    assert all(left.start < left.end <= right.start for left, right in pairwise(words))


def test_merging_frames_keeps_the_words_and_their_times(transcribe_file, monkeypatch):
    def list_words():
        segments = transcribe_file(LONG_SPEECH_PATH, end=28, speech_model="small", remember=False)
        return [word for segment in segments for word in segment.words]

    merged = list_words()
    monkeypatch.setattr("harken.analysis.speech.whisper._STAGE_FRAME_LIMITS", (1500,) * 3)
    expected = list_words()
    texts = ([word.text.strip(".,").lower() for word in words] for words in (merged, expected))
    blocks = SequenceMatcher(None, *texts).get_matching_blocks()
    errors = [merged[i + k].start - expected[j + k].start for i, j, n in blocks for k in range(n)]
    assert len(errors) >= 0.95 * len(expected) > 40 and np.abs(errors).mean() < 0.04


def test_repeated_and_quiet_sentences_are_all_kept(transcribe_file, sentence, write_sound):
    path = write_sound(*(gain * sentence for gain in (1, 0.03, 1, 1, 0.03, 1, 1)))
    assert [segment.text for segment in transcribe_file(path)] == [SENTENCE] * 7


def test_speech_that_the_decoder_skips_is_retried(
    transcribe_file, sentence, write_sound, monkeypatch
):
    decode_batch = transcriber.decode_batch

    def keep_first_sentence(whisper, vocabulary, hypotheses, on_step):
        decode_batch(whisper, vocabulary, hypotheses, on_step)
        for hypothesis in hypotheses:
            hypothesis.truncate(9)

    monkeypatch.setattr(transcriber, "decode_batch", keep_first_sentence)
    segments = transcribe_file(write_sound(sentence, sentence, sentence), remember=False)
    assert [(round(s.start), s.text) for s in segments] == [(t, SENTENCE) for t in (1, 5, 9)]


def test_failed_window_without_a_pause_is_retried_in_halves():
    frames = np.arange(600)
    samples = np.random.default_rng(0).normal(size=(600, 512)) * (abs(frames - 250) > 2)[:, None]
    window = Window(frames, samples, np.ones(600), np.ones(600, bool))
    first, second = transcriber._plan_retries(transcriber._Task(window), [slice(0, 600)])
    assert first.window.frames[-1] + 1 == second.window.frames[0] == pytest.approx(250, abs=2)
    assert transcriber._plan_retries(first, [slice(0, 250)]) == []


@pytest.mark.parametrize(("word_frames", "expected_count"), [(2, 0), (5, 7)])
def test_words_faster_than_speech_are_dropped(word_frames, expected_count):
    window = Window(np.arange(50), np.zeros((50, 512)), np.ones(50), np.ones(50, bool))
    piece = [AlignedWord(" go", i * word_frames, (i + 1) * word_frames, [0], i) for i in range(7)]
    words = transcriber._select_reliable_words(window, [PassageEvidence(1.6, 1, 0)], piece)
    assert len(words) == expected_count


def test_speech_without_words_gets_a_cue_and_a_warning(assistant, example, monkeypatch):
    monkeypatch.setattr(transcriber, "decode_batch", lambda *_: None)
    recording = assistant.open_recording(example, remember=False, name="a.mp4")
    hearing = recording.listen(speech=True)
    assert [(round(s.start), round(s.end), s.text) for s in hearing.speech] == [
        (1, 3, INDISTINCT_SPEECH)
    ]
    assert hearing.warnings == ["a.mp4: The speech at 0:01 could not be made out."]
    assert recording.transcribe() == ([], None)


def test_cancelled_transcription_resumes_at_its_batch(assistant, empty_cache, monkeypatch):
    def cancel_halfway(stage, fraction):
        if fraction >= 0.5:
            raise CancelledError

    def record_batch(self, windows, *_):
        first_frames.append(windows[0].frames[0])
        return []

    first_frames = []
    monkeypatch.setattr("harken.analysis.transcription.MAX_BATCH_SIZE", 1)
    monkeypatch.setattr(Transcriber, "transcribe_windows", record_batch)
    with watching(cancel_halfway), pytest.raises(CancelledError):
        assistant.open_recording(LONG_SPEECH_PATH).transcribe()
    assistant.open_recording(LONG_SPEECH_PATH).transcribe()
    assert len(first_frames) == len(set(first_frames)) == 2


def test_listen_decodes_the_audio_once(assistant, example, monkeypatch):
    calls, sound = [], Media.sound
    monkeypatch.setattr(Media, "sound", lambda *args: calls.append(args) or sound(*args))
    hearing = assistant.listen(example, remember=False)
    assert hearing.sounds and hearing.speech and len(calls) == 1


def test_noise_and_tones_have_no_transcript(assistant, write_sound, make_tone):
    noise = np.random.default_rng(0).normal(0, 0.1, 4 * RATE).astype("f4")
    assert assistant.listen(write_sound(noise, make_tone(4))).speech == []


def test_hotwords_change_a_spelling(transcribe_file, synthesize_speech, write_sound):
    path = write_sound(synthesize_speech("Please give the report to Catherine tomorrow."))
    assert "Kathryn" not in join_texts(transcribe_file(path))
    assert "Kathryn" in join_texts(transcribe_file(path, hotwords="Kathryn"))


def test_speech_model_is_light_with_256m_and_can_be_overridden(assistant):
    def get_key(assistant, **keywords):
        return assistant.models.analysers.configure_speech(**keywords).transcription_key

    assert get_key(assistant) == get_key(harken.Harken(speech_model="base"))
    assert (
        get_key(assistant) != get_key(assistant, speech_model="small") == get_key(harken.Harken())
    )


def test_unusable_model_or_language_is_refused(transcribe_file, example, tmp_path):
    with pytest.raises(ModelError, match="is not a Whisper"):
        transcribe_file(example, speech_model=tmp_path)
    with pytest.raises(UsageError, match="has no language yue"):
        transcribe_file(example, language="yue")


class TestRecordedSpeech:
    @pytest.fixture
    def transcribe_fault(self, transcribe_file, data_directory):
        return lambda name, **options: transcribe_file(data_directory / "faults" / name, **options)

    def test_last_sentence_of_a_full_window_is_kept(self, transcribe_fault):
        assert transcribe_fault("last-sentence.wav")[-1].end == pytest.approx(28.8, abs=0.3)

    def test_single_words_are_kept(self, transcribe_fault):
        starts = [segment.start for segment in transcribe_fault("short.opus")]
        assert starts == pytest.approx([3, 9.5, 16.4], abs=0.2)

    def test_language_is_detected_for_each_passage(self, transcribe_fault):
        languages = [(s.start > 11, s.language) for s in transcribe_fault("switch.opus")]
        assert set(languages) == {(False, "en"), (True, "de")}

    def test_accented_english_is_not_taken_for_chinese(self, transcribe_fault):
        segments = transcribe_fault("child.opus", speech_model="small")
        assert {segment.language for segment in segments} == {"en"}
        assert join_texts(segments).startswith("Let's draw")

    def test_language_and_translation_can_be_requested(self, transcribe_fault):
        options = {"language": "de", "translate": True, "speech_model": "small"}
        segments = transcribe_fault("switch.opus", start=14.5, end=17.5, **options)
        assert "again" in join_texts(segments) and segments[0].language == "de"

    def test_segments_end_with_their_speech(self, transcribe_fault):
        ends = [segment.end for segment in transcribe_fault("linger.opus")]
        assert all(min(abs(end - time) for end in ends) < 0.2 for time in (3.9, 13.3, 18.3, 27.2))

    def test_hindi_is_written_in_devanagari(self, transcribe_fault):
        letters = [
            c
            for c in join_texts(transcribe_fault("hindi.opus", speech_model="small"))
            if c.isalpha()
        ]
        assert len(letters) > 30 and all("\u0900" <= letter < "\u0980" for letter in letters)

    @pytest.mark.parametrize(
        "clip",
        [
            "faults/phantom.opus",
            "wild/sonyc_ust/31_027348.opus",
            "wild/audioset_birds/Y-_658qvpatk.opus",
            "wild/audioset_eval/Yyc4mmvlO39M.opus",
        ],
    )
    def test_other_sounds_get_no_words(self, transcribe_file, data_directory, clip):
        assert transcribe_file(data_directory / clip) == []

from harken.analysis.sound.hedging import format_sound_cue
from harken.formats.transcripts import format_transcript
from harken.records import Hearing, Sound, Speech


def write_transcript(speech, sounds=()):
    hearing = Hearing("a.mp4", 600, True, list(sounds), speech, {})
    return format_transcript(hearing, format_sound_cue)


def test_each_turn_is_a_paragraph_with_its_time_and_speaker():
    speech = [
        Speech(1, 2, "Hello.", speaker=1),
        Speech(2, 4, "Is\x1b that\nyou?", speaker=1),
        Speech(64, 65, "Yes.", speaker=2),
    ]
    assert write_transcript(speech, [Sound("bark", 3, 4, 0.9), Sound("speech", 1, 4, 1)]) == (
        "0:01  Speaker 1: Hello. Is that you?\n\n0:03  [dog barking]\n\n1:04  Speaker 2: Yes.\n"
    )


def test_one_speaker_has_no_label_and_a_pause_starts_a_paragraph():
    spans = [(0, 1, "你好。"), (1, 2, "再见。"), (9, 10, "好。")]
    speech = [Speech(*span, speaker=1) for span in spans]
    assert write_transcript(speech) == "0:00  你好。再见。\n\n0:09  好。\n"


def test_a_long_monologue_is_divided_after_sentences():
    speech = [Speech(i, i + 1, ("It goes on", "and on.")[i % 2]) for i in range(200)]
    paragraphs = write_transcript(speech).strip().split("\n\n")
    assert len(paragraphs) == 4 and all(text.endswith("and on.") for text in paragraphs)


def test_a_silent_file_has_an_empty_transcript():
    assert write_transcript([]) == ""

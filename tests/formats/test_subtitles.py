import io
from itertools import accumulate, pairwise
from operator import attrgetter

import av
import pytest
import wcwidth
from hypothesis import given
from hypothesis import strategies as st

from harken.analysis.sound.hedging import format_sound_cue
from harken.errors import UsageError
from harken.formats.subtitles import format_subtitles
from harken.records import INDISTINCT_SPEECH, Hearing, Sound, Speech, Word

FORMATS = pytest.mark.parametrize("format", ["srt", "vtt"])


def write_subtitles(format, speech=(), sounds=()):
    hearing = Hearing("a.mp4", 4000, True, list(sounds), list(speech), {})
    return format_subtitles(hearing, format, format_sound_cue)


def parse_cues(text):
    """Return (start, end, text) as FFmpeg reads them, in milliseconds."""
    with av.open(io.BytesIO(text.encode())) as file:
        return [(p.pts, p.pts + p.duration, bytes(p).decode()) for p in file.demux() if p.size]


def make_segment(start, text, characters_per_second=15, speaker=None):
    """Return a segment whose words follow each other at a steady rate."""
    words, time = [], start
    for word in text.split():
        words.append(Word(time, time := time + (len(word) + 1) / characters_per_second, word))
    return Speech(start, time, text, speaker=speaker, words=words)


def get_texts(speech, format="srt"):
    return [text for _, _, text in parse_cues(write_subtitles(format, speech))]


def test_both_formats_have_speech_and_sound_cues():
    events = [Speech(3661.5, 3663, " Fish & chips.")], [Sound("bark", 1, 1.2, 0.9)]
    assert write_subtitles("srt", *events) == (
        "1\n00:00:01,000 --> 00:00:02,000\n[dog barking]\n\n"
        "2\n01:01:01,500 --> 01:01:03,000\nFish & chips.\n\n"
    )
    assert write_subtitles("vtt", *events) == (
        "WEBVTT\n\n1\n00:00:01.000 --> 00:00:02.000\n[dog barking]\n\n"
        "2\n01:01:01.500 --> 01:01:03.000\nFish &amp; chips.\n\n"
    )


def test_a_continuous_sound_gets_one_cue_and_speech_none():
    sounds = [Sound("rain", t, t + 1.5, 0.9) for t in (*range(0, 20, 2), 40)]
    assert parse_cues(write_subtitles("srt", sounds=[*sounds, Sound("speech", 0, 9, 1)])) == [
        (0, 19500, "[rain]"),
        (40000, 41500, "[rain]"),
    ]


def test_a_classifier_dropout_does_not_split_a_steady_sound():
    sounds = [Sound("rain", 0, 20, 0.9), Sound("rain", 29, 50, 0.9)]
    assert parse_cues(write_subtitles("srt", sounds=sounds)) == [(0, 50000, "[rain]")]


@pytest.mark.parametrize(("score", "cue_count"), [(0.45, 1), (0.7, 2)])
def test_an_overlapped_cue_needs_a_confident_score(score, cue_count):
    sounds = [Sound("rain", 0, 5, 0.9), Sound("bark", 1, 3, score)]
    assert len(parse_cues(write_subtitles("srt", sounds=sounds))) == cue_count


@pytest.mark.parametrize(
    "expected",
    [
        [
            "I left the keys on the kitchen table,\nnext to the fruit bowl.",
            "Please bring them to Dr. Jones\nwhen you come home tonight.",
        ],
        ["鍵は台所のテーブルの上に置いておきました。", "今夜帰るときに持ってきてください。"],
    ],
)
def test_speech_breaks_at_phrases(expected):
    text = (" " if expected[0].isascii() else "").join(expected).replace("\n", " ")
    assert [cue[2] for cue in parse_cues(write_subtitles("srt", [Speech(0, 10, text)]))] == expected


def test_short_consecutive_segments_are_merged():
    speech = [Speech(0, 0.3, "Ready?"), Speech(0.4, 0.7, "Yes.")]
    assert parse_cues(write_subtitles("srt", speech)) == [(0, 1000, "Ready? Yes.")]


def test_cues_follow_word_times_and_do_not_show_over_a_pause():
    words = [Word(1, 2, "Well"), Word(2, 3, "now"), Word(6, 7, "we"), Word(7, 8.5, "wait.")]
    speech = [Speech(0, 12, "Well now we wait.", words=words)]
    assert parse_cues(write_subtitles("srt", speech)) == [
        (1000, 3000, "Well now"),
        (6000, 8500, "we wait."),
    ]


@pytest.mark.parametrize("name", ["Mrs. Hurstwood", "Prof. J. R. Adams", "Sra. García", "M. Roux"])
def test_a_title_stays_on_the_line_of_its_name(name):
    for word_count in range(20):
        text = f"{'word ' * word_count}{name} came home and then went out again."
        assert name in "|".join(get_texts([make_segment(0, text)]))


def test_a_title_at_the_end_of_a_segment_joins_its_name():
    first = make_segment(0, "It was a matter of very little importance, at that time, to Mrs.")
    texts = get_texts([first, make_segment(first.end + 1.5, "Hurstwood.")])
    assert texts[-1].endswith("Mrs. Hurstwood.")


def test_french_punctuation_stays_with_its_word():
    for word_count in range(20):
        text = f"{'mot ' * word_count}tu viens « demain » ? Je ne sais pas encore."
        assert "« demain » ?" in "|".join(get_texts([make_segment(0, text)]))


@pytest.mark.parametrize(
    "phrases",
    [
        "鍵は|台所の|テーブルの|上に|置いておきましたので|今夜|帰る|ときに|持ってきてください。",
        "以|私人|身份|与|几|名|网友|一道|前往|山东|探访|盲人|维权|人士|陈光诚|家乡|的|河南|记者|石玉|离职。",
        "열쇠를 |부엌 |식탁 |위에 |놓아두었으니 |오늘 |저녁에 |집에 |돌아올 |때 |가져다주세요.",
        "ฉัน|วาง|กุญแจ|ไว้|บน|โต๊ะ|ใน|ครัว|ข้าง|ตะกร้า|ผลไม้|กรุณา|นำ|มา|ให้|ฉัน|ตอน|เย็น|วัน|นี้|ด้วย",
    ],
)
def test_scripts_without_spaces_break_between_phrases_by_display_width(phrases):
    lines = "\n".join(get_texts([Speech(0, 6, phrases.replace("|", ""))])).split("\n")
    assert len(lines) > 1 and max(map(wcwidth.width, lines)) <= 42
    boundaries = set(accumulate(len(phrase.strip()) for phrase in phrases.split("|")))
    assert set(accumulate(len(line.replace(" ", "")) for line in lines)) <= boundaries


@FORMATS
def test_only_right_to_left_lines_get_direction_marks(format):
    speech = [make_segment(0, "iPhone הוא טלפון."), make_segment(2, "It is a phone, \u202eyes.")]
    assert get_texts(speech, format) == ["\u202biPhone הוא טלפון.\u202c", "It is a phone, yes."]


def test_each_turn_is_marked_and_a_quick_reply_shares_the_cue():
    speech = [
        make_segment(0, "I left the keys on the table.", speaker=1),
        make_segment(5, "Ready?", speaker=1),
        make_segment(5.5, "Yes.", speaker=2),
        make_segment(9, "Then we can go.", speaker=1),
    ]
    expected = ["- I left the keys on the table.", "- Ready?\n- Yes.", "- Then we can go."]
    assert get_texts(speech) == expected
    assert get_texts(speech, "vtt")[1] == "<v Speaker 1>- Ready?</v>\n<v Speaker 2>- Yes.</v>"


@FORMATS
def test_a_single_speaker_is_not_marked(format):
    assert get_texts([make_segment(0, "Hello there.", speaker=1)], format) == ["Hello there."]


def test_indistinct_speech_is_one_cue():
    speech = [make_segment(0, "Hello"), Speech(1, 20, INDISTINCT_SPEECH)]
    assert get_texts(speech) == ["Hello", INDISTINCT_SPEECH]


@given(st.lists(st.text("abc", min_size=1, max_size=9), min_size=1, max_size=12), st.floats(10, 27))
def test_silence_gives_reading_time_but_no_cue_lingers(words, characters_per_second):
    segment = make_segment(5, " ".join(words), characters_per_second)
    cues = parse_cues(write_subtitles("srt", [segment]))
    assert cues[0][0] == 5000
    assert all(len(text) / (end - start) * 1000 <= 20 for start, end, text in cues)
    start, end, text = cues[-1]
    assert end <= max(segment.end * 1000, start + 1000, start + 50 * len(text)) + 1


def test_continuous_fast_speech_stays_synchronised():
    speech = [make_segment(0, "This sentence is spoken much too fast.", 30)]
    for _ in range(30):
        speech.append(make_segment(speech[-1].end, speech[0].text, 30))
    cues = parse_cues(write_subtitles("srt", speech))
    first_indices = accumulate((text.count(".") for _, _, text in cues), initial=0)
    for (start, _, _), index in zip(cues, first_indices, strict=False):
        assert abs(start - 1000 * speech[index].start) <= 1501


def test_a_sound_cue_yields_to_speech_and_returns_in_a_long_pause():
    speech = [Speech(3, 6, "One."), Speech(8, 10, "Two.")]
    cues = parse_cues(write_subtitles("srt", speech, [Sound("rain", 0, 30, 0.9)]))
    assert [cue[:2] for cue in cues if cue[2] == "[rain]"] == [(0, 3000), (10000, 30000)]


@pytest.mark.parametrize(("score", "expected"), [(0.9, [(2000, 4000)]), (0.5, [])])
def test_only_a_confident_sound_shows_over_speech_and_only_once(score, expected):
    speech = [Speech(start, start + 5, "We keep talking.") for start in range(0, 30, 5)]
    sounds = [Sound("bark", 2, 9, score), Sound("bark", 15, 17, score)]
    cues = parse_cues(write_subtitles("srt", speech, sounds))
    assert [cue[:2] for cue in cues if cue[2] == "[dog barking]"] == expected


SPANS = st.lists(st.tuples(st.integers(0, 300), st.integers(1, 150)), max_size=8)


@given(SPANS, SPANS)
def test_sound_cues_never_crowd_the_screen(speech_spans, sound_spans):
    speech = [Speech(start / 10, (start + size) / 10, "Words.") for start, size in speech_spans]
    sounds = [
        Sound(str(index), start / 10, (start + size) / 10, 0.9)
        for index, (start, size) in enumerate(sound_spans)
    ]
    cues = parse_cues(
        format_subtitles(Hearing("a", 60, True, sounds, speech, {}), "srt", attrgetter("label"))
    )
    assert [cue for cue in cues if cue[2][0] != "["] == parse_cues(
        format_subtitles(Hearing("a", 60, True, [], speech, {}), "srt", attrgetter("label"))
    )
    for time, end_time, _ in cues:
        assert end_time - time >= 1000
        assert sum(start <= time < end for start, end, _ in cues) <= 2


@FORMATS
def test_a_file_without_cues_is_valid(format):
    assert parse_cues(write_subtitles(format, [Speech(0, 1, " \n")])) == []


def test_an_unknown_format_is_rejected():
    with pytest.raises(UsageError, match="srt or vtt"):
        write_subtitles("ass")


def generate_segments(text):
    spans = st.tuples(st.floats(0, 60), st.floats(0, 30), text)
    return st.lists(spans.map(lambda s: Speech(s[0], s[0] + s[1], s[2])), max_size=5)


WORDS = st.lists(st.text("abc,.語。かก้é-", min_size=1, max_size=60), max_size=8)


@given(generate_segments(WORDS.map(" ".join)))
def test_speech_cues_keep_every_character_within_the_limits(speech):
    cues = parse_cues(write_subtitles("srt", speech))
    transcript = "".join(
        segment.text for segment in sorted(speech, key=lambda segment: segment.start)
    )
    assert "".join("".join(text.split()) for _, _, text in cues) == transcript.replace(" ", "")
    assert all(first[1] <= second[0] for first, second in pairwise(cues))
    for start, end, text in cues:
        assert 1000 <= end - start <= 7000
        assert text.count("\n") <= 1
        assert max(map(wcwidth.width, text.split("\n"))) <= 42


MARKUP = ["-->", "\n\n", "\r", "\0", "\ud800", "<b>", "{\\an8}", "7", " ", "NOTE", "WEBVTT"]


@FORMATS
@given(
    generate_segments(
        st.lists(st.sampled_from([*MARKUP, "00:00:01,000 --> 00:00:02,000"])).map("".join)
    )
)
def test_a_transcript_cannot_inject_markup(format, speech):
    text = write_subtitles(format, [*speech, Speech(200, 201, "End")])
    assert len(parse_cues(text)) == text.count("-->") == text.count("\n\n") - (format == "vtt")
    assert "<" not in text
    assert format == "vtt" or "{" not in text

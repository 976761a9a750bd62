import pytest
from hypothesis import given
from hypothesis import strategies as st

from harken.web.routes.messages import Message, parse_data_url, parse_messages


def create_user_message(text, file=None):
    parts = [{"type": "input_audio", "input_audio": {"data": file}}] if file else []
    return Message(role="user", content=[*parts, {"type": "text", "text": text}])


@given(st.lists(st.sampled_from([None, "AAAA", "BBBB"]), max_size=8))
def test_history_starts_at_the_latest_file(later_files):
    files, messages = ["AAAA", *later_files], []
    for turn, file in enumerate(files):
        messages += [
            create_user_message(f"Q{turn}", file),
            Message(role="assistant", content=f"A{turn}"),
        ]
    media, history, question = parse_messages(messages[:-1])
    latest_file = [file for file in files if file][-1]
    last_other_index = max(
        (index for index, file in enumerate(files) if file not in (None, latest_file)), default=-1
    )
    first_index = files.index(latest_file, last_other_index + 1)
    assert media.encoded == latest_file
    assert history == [(f"Q{turn}", f"A{turn}") for turn in range(first_index, len(files) - 1)]
    assert question == f"Q{len(files) - 1}"


def test_file_may_be_in_a_separate_message():
    media, history, question = parse_messages(
        [create_user_message("", "AAAA"), Message(role="user", content="Who speaks?")]
    )
    assert (media.encoded, history, question) == ("AAAA", [], "Who speaks?")


def test_data_url_may_contain_codecs_and_line_breaks():
    url = "data:video/webm;codecs=vp8,opus;base64,SGFy\r\na2Vu\n"
    assert parse_data_url("The video", url).decode_content().read() == b"Harken"


@pytest.mark.parametrize(
    "part",
    [
        {"type": "file", "file": {"file_data": "AAAA", "file_id": None}},
        {"type": "file", "file": {"file_data": "data:audio/wav;base64,AAAA"}},
        {"type": "audio_url", "audio_url": {"url": "data:audio/wav;base64,AAAA"}},
        {"type": "image_url", "image_url": "data:image/png;base64,AAAA"},
    ],
)
def test_system_message_is_the_question_for_a_file_without_text(part):
    messages = [Message(role="system", content="Who speaks?"), Message(role="user", content=[part])]
    media, history, question = parse_messages(messages)
    assert (media.encoded, history, question) == ("AAAA", [], "Who speaks?")
    messages += [Message(role="assistant", content="A man."), Message(role="user", content="When?")]
    assert parse_messages(messages)[1:] == ([("Who speaks?", "A man.")], "When?")

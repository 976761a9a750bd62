"""A file that changes while Harken has it open."""

import shutil

import pytest

from harken.errors import MediaError
from harken.media import Media


def test_conversation_rejects_replaced_file(
    assistant, example, write_media_file, make_tone, tmp_path
):
    conversation = assistant.chat(shutil.copy(example, tmp_path / "clip.mp4"))
    assert conversation.ask("What do you hear?").sounds
    write_media_file("clip.mp4", {0: make_tone(1)})
    for question in ("What do you hear?", "What colour is the house?"):
        with pytest.raises(MediaError, match="has changed"):
            conversation.ask(question)


def test_media_accepts_appended_data_but_rejects_replacement(write_media_file, make_tone):
    path = write_media_file("clip.ts", {0: make_tone(4)})
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    media = Media(path)
    path.write_bytes(content)
    assert next(iter(media.sound())).any()
    write_media_file("clip.ts", {0: make_tone(8) / 2})
    with pytest.raises(MediaError, match="has changed"):
        list(media.sound())

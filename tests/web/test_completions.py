import base64
import json
import select
import socket
from dataclasses import asdict

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from harken.cli import app
from harken.generators.tokenizer import TextTokenizer
from harken.runtime.hub import fetch_model

QUESTION = "What do you hear?"


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as client:
        yield client


def create_url_part(url):
    return {"type": "video_url", "video_url": {"url": url}}


def create_video_part(content):
    return create_url_part(f"data:video/mp4;base64,{base64.b64encode(content).decode()}")


def create_message(text, *parts):
    return {"role": "user", "content": [*parts, {"type": "text", "text": text}]}


def create_completion(client, *messages, model="harken", **options):
    return client.chat.completions.create(model=model, messages=list(messages), **options)


def load_tokenizer(assistant):
    return TextTokenizer(fetch_model(assistant.models.base_model_name))


def join_chunks(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)


def test_model_is_listed_and_other_names_are_rejected(client, example):
    assert [model.id for model in client.models.list()] == ["harken"]
    assert client.models.retrieve("harken").object == "model"
    with pytest.raises(openai.NotFoundError) as rejection:
        create_completion(
            client,
            create_message(QUESTION, create_video_part(example.read_bytes())),
            model="gpt-4o",
        )
    assert rejection.value.code == "model_not_found"


@pytest.mark.parametrize("has_audio", [True, False])
def test_cli_python_and_http_answers_are_equal(
    has_audio, client, server, assistant, example, extract_example_track, monkeypatch
):
    path = example if has_audio else extract_example_track("video")
    expected = asdict(assistant.ask(path, QUESTION, remember=False))
    assert ("alarm" if has_audio else "no sound") in expected["answer"]
    monkeypatch.setattr("harken.cli.options.create_assistant", lambda *_, **__: assistant)
    stdout = CliRunner().invoke(app, ["ask", str(path), QUESTION, "--json"]).stdout
    assert json.loads(stdout) == expected

    del expected["media"]
    answer = server.http.post(f"{server.upload_file(path)}/ask", json={"question": QUESTION}).json()
    assert answer.items() >= expected.items()
    assert (answer["listened"], answer["looked"]) == (has_audio, False)

    message = create_message(QUESTION, create_video_part(path.read_bytes()))
    completion = create_completion(client, message)
    assert completion.choices[0].message.content == expected["answer"]
    assert completion.harken.items() >= expected.items()
    chunks = list(
        create_completion(client, message, stream=True, stream_options={"include_usage": True})
    )
    assert join_chunks(chunks) == expected["answer"]
    assert len(chunks) > 5
    assert chunks[-2].choices[0].finish_reason == "stop"
    assert chunks[-1].usage == completion.usage


def test_video_sent_with_each_turn_is_analysed_once(client, assistant, example, monkeypatch):
    conversation = assistant.chat(example)
    first, second = conversation.ask("Can you hear an alarm?"), conversation.ask("When?")
    video_part = create_video_part(example.read_bytes())
    first_messages = [
        {"role": "system", "content": "Be brief."},
        create_message(first.question, video_part),
    ]
    assert create_completion(client, *first_messages).choices[0].message.content == first.answer

    monkeypatch.setattr(assistant, "open_recording", None)
    monkeypatch.setattr("harken.media.Media.sound", None)
    # The first request reuses the server's cached conversation, and the second rebuilds it.
    for follow_up in (create_message("When?", video_part), {"role": "user", "content": "When?"}):
        reply = create_completion(
            client, *first_messages, {"role": "assistant", "content": first.answer}, follow_up
        )
        assert reply.choices[0].message.content == second.answer
    assert "0:06" in second.answer


def test_input_audio_is_accepted(client, write_media_file, example_sound):
    recording = write_media_file("kitchen.wav", {0: example_sound}, audio="pcm_s16le").read_bytes()
    audio = {"data": base64.b64encode(recording).decode(), "format": "wav"}
    message = create_message(QUESTION, {"type": "input_audio", "input_audio": audio})
    with client.chat.completions.stream(model="harken", messages=[message]) as stream:
        assert "speaking" in stream.get_final_completion().choices[0].message.content


def test_usage_counts_the_tokens_of_the_tokenizer(client, assistant, example_route):
    file_part = {"type": "file", "file": {"file_id": example_route.rpartition("/")[2]}}
    question, tokenizer = "When does the smoke alarm's beeping begin?", load_tokenizer(assistant)
    completion = create_completion(client, create_message(question, file_part))
    texts = question, completion.choices[0].message.content
    counts = [len(tokenizer.encode(text)) for text in texts]
    usage = completion.usage
    assert [usage.prompt_tokens, usage.completion_tokens] == counts
    assert usage.total_tokens == sum(counts)
    for max_tokens, expected_reason in [(counts[1], "stop"), (counts[1] - 1, "length")]:
        message = create_message(question, file_part)
        completion = create_completion(client, message, max_tokens=max_tokens)
        assert completion.usage.completion_tokens == max_tokens
        assert completion.choices[0].finish_reason == expected_reason


def test_text_is_split_into_its_tokens_without_loss(assistant):
    tokenizer = load_tokenizer(assistant)

    @given(st.text(st.characters(exclude_categories=["C"]), min_size=1))
    def check_text(text):
        pieces = tokenizer.split_text(text)
        assert "".join(pieces) == text
        assert len(pieces) == max(len(tokenizer.encode(text)), 1)

    check_text()


def test_history_of_another_assistant_is_accepted(client, assistant, example):
    file = {"file_data": base64.b64encode(example.read_bytes()).decode(), "filename": "k.mp4"}
    completion = create_completion(
        client,
        {"role": "user", "content": [{"type": "file", "file": file}]},
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "I cannot help."}]},
        {"role": "user", "content": "👍"},
        {"role": "assistant", "content": None, "function_call": {"name": "f", "arguments": "{}"}},
        {"role": "function", "name": "f", "content": "42"},
        {"role": "user", "content": QUESTION},
    )
    assert completion.choices[0].message.content == assistant.ask(example, QUESTION).answer


def test_answer_is_truncated_at_max_tokens_or_a_stop_sequence(client, example_route):
    message = create_message(
        QUESTION, {"type": "file", "file": {"file_id": example_route.rpartition("/")[2]}}
    )
    (choice,) = create_completion(client, message, max_tokens=2).choices
    assert (choice.message.content, choice.finish_reason) == ("I hear", "length")
    assert join_chunks(create_completion(client, message, stop=["ar a"], stream=True)) == "I he"


@pytest.mark.parametrize("stream", [False, True])
def test_invalid_requests_report_their_cause(client, example, stream):
    video_part = create_video_part(example.read_bytes())
    for messages, options, expected_message in [
        ([create_message(QUESTION)], {}, "contain no file"),
        ([create_message(" ", video_part)], {}, "question is empty"),
        ([create_message("a" * 20001, video_part)], {}, "limit of 20000"),
        ([create_message(QUESTION, create_video_part(b""))], {}, "The video is empty"),
        (
            [create_message(QUESTION, create_video_part(b"words"))],
            {},
            "The video is not a video or audio file",
        ),
        (
            [create_message(QUESTION, create_url_part("data:video/mp4;base64,é!"))],
            {},
            "not valid base64",
        ),
        (
            [create_message(QUESTION, video_part, create_video_part(b"other"))],
            {},
            "one file at a time",
        ),
        (
            [create_message(QUESTION, video_part), {"role": "assistant", "content": "Hm."}],
            {},
            "last message",
        ),
        ([create_message(QUESTION, {"type": "video_url"})], {}, "video_url: Field required"),
        ([create_message(QUESTION, video_part)], {"n": 2}, "n: Input should be 1"),
    ]:
        with pytest.raises(openai.BadRequestError, match=expected_message):
            create_completion(client, *messages, stream=stream, **options)


def test_urls_and_paths_are_never_opened(client, server, example):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/clip.mp4"
        for target in (url, str(example), example.as_uri()):
            with pytest.raises(openai.BadRequestError, match="must be a data URL"):
                create_completion(client, create_message(QUESTION, create_url_part(target)))
            for name, playlist in {
                "a.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{target}\n#EXT-X-ENDLIST",
                "a.ffconcat": f"ffconcat version 1.0\nfile '{target}'\n",
            }.items():
                rejection = server.post_file(playlist.encode(), name).json()["error"]
                assert rejection["message"].startswith(f"{name} is not a video or audio file")
        assert select.select([listener], [], [], 0)[0] == []

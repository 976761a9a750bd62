import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

import harken
from harken.errors import ModelError, UsageError
from harken.generators.answer import AnswerForm, GeneratedAnswer
from harken.generators.remote.answerer import RemoteQuestion
from harken.generators.remote.client import ChatClient
from harken.generators.remote.verification import find_support, split_reply
from harken.records import Speech

MESSAGES = [{"role": "user", "content": "Hello."}]
KEYS_QUESTION, COLOUR_QUESTION = "Where are the keys?", "What colour is the house?"


def format_chunk(text, finish_reason=None):
    choice = {"delta": {"content": text}, "finish_reason": finish_reason}
    return f"data: {json.dumps({'choices': [choice]})}\n\n"


def create_reply(text):
    """Return the status, headers and body of a stream of `text`."""
    body = format_chunk(text[:5]) + format_chunk(text[5:], "stop") + "data: [DONE]\n\n"
    return 200, {"Content-Type": "text/event-stream"}, body


class MockHandler(BaseHTTPRequestHandler):
    """Sends the server's `responses` in order, and repeats the last. None stalls."""

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/api/show" and server.capabilities:
            response = 200, {}, json.dumps({"capabilities": server.capabilities})
        elif self.path != "/v1/chat/completions":
            response = 404, {}, "Not found"
        else:
            server.bodies.append(body)
            server.authorization = self.headers["Authorization"]
            response = server.responses[min(len(server.bodies), len(server.responses)) - 1]
        if response is None:
            server.is_closing.wait()
            return
        status, headers, text = response
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def mock(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHandler) as server:
        server.bodies, server.delays, server.capabilities = [], [], None
        server.url, server.is_closing = f"http://127.0.0.1:{server.server_port}", threading.Event()
        monkeypatch.setattr("harken.generators.remote.client.sleep", server.delays.append)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.is_closing.set()
        server.shutdown()


@pytest.fixture
def remote_assistant(assistant, mock):
    """The session's loaded models, with the mock as their remote model."""
    assistant.models.configure_remote_model(f"{mock.url}/v1", "mock")
    yield assistant
    assistant.models.remote_answerer = None


@pytest.mark.parametrize(
    "failure",
    [
        (429, {"Retry-After": "3"}, "Slow down"),
        (503, {}, "Loading"),
        (200, {"Content-Type": "text/event-stream"}, format_chunk("Half of")),
        (200, {"Content-Type": "text/event-stream", "Content-Length": "999"}, format_chunk("Half")),
        (200, {"Content-Type": "text/event-stream"}, 'data: {"error": "Out of memory"}\n\n'),
        (200, {"Content-Type": "text/event-stream"}, "data: {broken\n\n"),
    ],
)
def test_transient_failure_is_retried_three_times(mock, failure):
    client, mock.responses = ChatClient(mock.url, "mock"), [failure, create_reply("Whole reply.")]
    assert client.complete_chat(MESSAGES) == ("Whole reply.", False)
    assert mock.delays == [3 if failure[0] == 429 else 0.5]
    mock.bodies, mock.responses = [], [failure]
    with pytest.raises(ModelError, match=f"mock at {mock.url}/v1/, in the last of 4 attempts"):
        client.complete_chat(MESSAGES)
    assert len(mock.bodies) == 4


@pytest.mark.parametrize(
    ("response", "expected_message"),
    [
        ((401, {}, "Bad key\nsesame"), "401: Bad key KEY. Check HARKEN_MODEL_API_KEY"),
        ((404, {}, "No such model"), "404: No such model. Check --model"),
        ((307, {"Location": "/v1/chat/completions"}, ""), "status 307"),
        ((429, {"Retry-After": "3600"}, "Quota"), "429: Quota"),
        (None, "timed out after 0.5 s"),
    ],
)
def test_permanent_failure_is_reported_at_once(mock, monkeypatch, response, expected_message):
    monkeypatch.setenv("HARKEN_MODEL_API_KEY", "sesame")
    monkeypatch.setenv("HARKEN_MODEL_TIMEOUT", "300" if response else "0.5")
    mock.responses = [response]
    with pytest.raises(ModelError, match=expected_message):
        ChatClient(mock.url, "mock").complete_chat(MESSAGES)
    assert mock.delays == []
    assert response is None or mock.authorization == "Bearer sesame"


def test_refused_connection_names_the_url_without_its_password(mock):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed_socket.getsockname()[1]}"
        with pytest.raises(ModelError, match=f"at http://{address}/v1/.* connection error"):
            ChatClient(f"http://user:secret@{address}", "mock").complete_chat(MESSAGES)


def test_unstreamed_reply_is_read_without_its_reasoning_or_a_proxy(mock, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", mock.url)  # A proxy's request has another path, and gets 404.
    monkeypatch.setenv("NO_PROXY", "")
    monkeypatch.setenv("no_proxy", "")
    choice = {"message": {"content": "<think>Hm.</think> Cut off"}, "finish_reason": "length"}
    mock.responses = [(200, {}, json.dumps({"choices": [choice]}))]
    assert ChatClient(mock.url, "mock").complete_chat(MESSAGES) == ("Cut off", True)


def test_invalid_options_are_rejected():
    for options, expected_message in [
        ({"api_base": "localhost:11434", "model": "mock"}, "must be a URL"),
        ({"api_base": "http://localhost/v1"}, "needs --model"),
        ({"local_model": "256m"}, "needs --api-base"),
    ]:
        with pytest.raises(UsageError, match=expected_message):
            harken.Harken(**options)


def test_supported_reply_is_the_answer_and_has_its_evidence(remote_assistant, mock, example):
    mock.responses = [create_reply("They are on the **kitchen table**. Maria then took them.")]
    answer = remote_assistant.ask(example, KEYS_QUESTION)
    assert (answer.answer, answer.cannot_tell) == ("They are on the kitchen table.", False)
    (segment,), (body,) = answer.speech, mock.bodies
    assert segment.text in body
    assert "image_url" not in body
    assert example.name not in body

    mock.responses = [create_reply("Yes, an alarm sounds at 0:06. A dog barks too.")]
    answer = remote_assistant.ask(example, "Can you hear an alarm?")
    assert answer.answer == "Yes, an alarm sounds at 0:06."
    assert answer.sounds


@pytest.mark.parametrize(
    ("question", "reply"),
    [
        (KEYS_QUESTION, "He left the keys in the car."),
        (KEYS_QUESTION, "He left three keys on the table."),
        (KEYS_QUESTION, "He did not leave them on the table."),
        (KEYS_QUESTION, "On the kitchen table, he says at 0:45."),
        (KEYS_QUESTION, "He says “the table on the keys”."),
        (KEYS_QUESTION, ""),
        ("Can you hear an alarm?", "No, I hear no alarm."),
        ("What do you hear?", "I hear a dog barking."),
    ],
)
def test_unsupported_reply_is_replaced_by_the_local_answer(
    remote_assistant, mock, example, question, reply
):
    mock.responses = [create_reply(reply)]
    answer = remote_assistant.ask(example, question)
    assert mock.bodies
    remote_assistant.models.remote_answerer = None
    assert answer == remote_assistant.ask(example, question)


def test_verdict_needs_evidence_for_the_words_of_the_question(remote_assistant, mock):
    segments = [Speech(1, 3, "I left the keys on the kitchen table.")]
    for location, reply, is_accepted in [
        ("on the table", "Yes, he left the keys there.", True),
        ("in the car", "Yes, he left the keys there.", False),
        ("in the car", "No, they are on the table, not in the car.", True),
    ]:
        mock.responses = [create_reply(reply)]
        question = RemoteQuestion(f"Are the keys {location}?", AnswerForm.YES_NO)
        answer = remote_assistant.models.remote_answerer.answer_from_text(question, segments)
        assert (answer and answer.text) == (reply if is_accepted else None)


def test_measurements_and_denials_are_not_sent(remote_assistant, mock, example):
    assert "0:06" in remote_assistant.ask(example, "When does the alarm start?").answer
    assert remote_assistant.ask(example, "Can you hear a dog barking?").answer.startswith("No")
    assert mock.bodies == []


@pytest.mark.parametrize(
    ("capabilities", "probe_response", "expected"),
    [
        (["completion", "vision"], None, True),
        (["completion"], None, False),
        (None, create_reply("OK"), True),
        (None, (400, {}, "Bad request"), False),
        (None, (500, {}, "image input is not supported"), False),
    ],
)
def test_frames_go_only_to_a_model_that_accepts_images(
    remote_assistant, mock, example, monkeypatch, capabilities, probe_response, expected
):
    local_answer = GeneratedAnswer("From the local model.")
    visual_answerer = remote_assistant.models.visual_answerer
    monkeypatch.setattr(visual_answerer, "answer_question", lambda *_: local_answer)
    reply = create_reply("It is a red house, which is probably old. A dog runs across the road.")
    mock.capabilities, mock.responses = capabilities, list(filter(None, [probe_response, reply]))
    answer = remote_assistant.ask(example, COLOUR_QUESTION)
    assert answer.answer == ("It is a red house." if expected else local_answer.text)
    assert bool(answer.frames) == expected
    has_frames = [COLOUR_QUESTION in body and "image_url" in body for body in mock.bodies]
    assert has_frames == [False] * (probe_response is not None) + [True] * expected


def test_long_transcript_is_reduced_to_the_relevant_passages(remote_assistant, mock):
    texts = ["The committee went through the agenda and the minutes once more."] * 400
    texts[333] = "The spare key is under the flowerpot."
    segments = [Speech(5 * index, 5 * index + 4, text) for index, text in enumerate(texts)]
    mock.responses = [create_reply("It is under the flowerpot.")]
    question = RemoteQuestion("Where is the spare key?", AnswerForm.OPEN)
    answer = remote_assistant.models.remote_answerer.answer_from_text(question, segments)
    assert answer.speech == (segments[333],)
    assert len(mock.bodies[0]) < 8000


@given(st.text(), st.booleans())
def test_any_reply_is_split_into_printable_sentences(reply, is_truncated):
    sentences = split_reply(reply, is_truncated=is_truncated)
    assert all(sentence.isprintable() and sentence for sentence in sentences)
    assert find_support(" ".join(sentences), ["Some evidence."]) in (None, [], [0])


def test_only_a_yes_no_question_is_told_to_begin_with_a_verdict(remote_assistant, mock):
    mock.responses = [create_reply("I can't tell.")]
    for form in (AnswerForm.SUMMARY, AnswerForm.YES_NO):
        question = RemoteQuestion("Keys?", form)
        remote_assistant.models.remote_answerer.answer_from_text(question, [Speech(0, 1, "Keys.")])
    assert ["Yes or No" in body for body in mock.bodies] == [False, True]

import asyncio
import base64
import io
import os
import shutil
import sys
import threading
import time
from dataclasses import asdict
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from PIL import Image

from harken.analysis.recording import Recording
from harken.mcp.server import open_server
from harken.progress import report_progress

NAME = "2026/kitchen.mp4"


@pytest.fixture(scope="module")
def library(example, tmp_path_factory):
    """A directory with the example, a corrupt file, and links to a video and subtitles outside."""
    root = tmp_path_factory.mktemp("mcp")
    directory, external_directory = root / "videos", root / "videos-private"
    for destination in (directory / "2026", external_directory):
        destination.mkdir(parents=True)
        shutil.copy(example, destination)
    (external_directory / "notes.srt").write_text("1\n00:00:04,000 --> 00:00:05,000\nZanzibar\n")
    (directory / "broken.mp4").write_text("Not media.")
    (directory / "linked.mp4").symlink_to(external_directory / example.name)
    (directory / "linked").symlink_to(external_directory)
    (directory / "2026" / "kitchen.srt").symlink_to(external_directory / "notes.srt")
    return directory


@pytest.fixture
def server(library, assistant):
    with open_server(library, assistant) as server:
        yield server


def call_tool(server, name, **arguments):
    async def run_client():
        async with Client(server) as client:
            return await client.call_tool(name, arguments)

    return asyncio.run(run_client())


def test_command_serves_its_tools_on_standard_streams(library):
    command = str(Path(sys.executable).with_name("harken"))
    arguments = ["mcp", "--library", str(library), "--model", "256m"]
    parameters = StdioServerParameters(command=command, args=arguments, env=dict(os.environ))

    async def run_client():
        async with Client(parameters) as client:
            frame = await client.call_tool("get_frame", {"media": NAME, "time": "0:02"})
            return (await client.list_tools()).tools, frame

    tools, frame = asyncio.run(run_client())
    expected_names = {"ask_question", "search_library", "get_timeline", "get_frame", "list_files"}
    assert {tool.name for tool in tools} == expected_names
    assert all(tool.description and tool.annotations.read_only_hint for tool in tools)
    image = Image.open(io.BytesIO(base64.b64decode(frame.content[0].data)))
    assert image.format == "JPEG"
    assert max(image.size) <= 640


def test_search_result_can_be_asked_about(server, library, assistant):
    found = call_tool(server, "search_library", query="an alarm going off").structured_content
    assert (found["moments"][0]["media"], round(found["moments"][0]["start"])) == (NAME, 6)
    assert [failure["media"] for failure in found["failures"]] == ["broken.mp4"]
    assert str(library.parent) not in str(found)
    conversation = assistant.chat(library / NAME)
    first, second = conversation.ask("Can you hear an alarm?"), conversation.ask("When?")
    history = [{"question": first.question, "answer": first.answer}]
    answer = call_tool(server, "ask_question", media=NAME, question="When?", history=history)
    assert answer.structured_content.items() >= (asdict(second) | {"media": NAME}).items()


def test_timeline_pages_add_up_to_the_hearing(server, library, assistant, monkeypatch):
    monkeypatch.setattr("harken.mcp.tools._PAGE_SIZE", 2)
    hearing, pages, offset = assistant.listen(library / NAME), [], 0
    while offset is not None:
        pages.append(
            call_tool(server, "get_timeline", media=NAME, offset=offset).structured_content
        )
        offset = pages[-1]["next_offset"]
    assert len(pages) > 1
    assert [item["text"] for page in pages for item in page["speech"]] == [hearing.speech[0].text]
    assert sum(len(page["sounds"]) for page in pages) == len(hearing.sounds)


def test_nothing_outside_the_library_is_opened(server, library):
    external_path = library.with_name("videos-private") / "kitchen.mp4"
    for name in [
        str(external_path),
        external_path.as_uri(),
        "../videos-private/kitchen.mp4",
        "linked.mp4",
        "linked/kitchen.mp4",
        "2026",
        "a\0b",
        "a" * 5000,
    ]:
        for tool, arguments in [
            ("get_frame", {"time": 0}),
            ("get_timeline", {}),
            ("ask_question", {"question": "What do you hear?"}),
        ]:
            result = call_tool(server, tool, media=name, **arguments)
            assert result.is_error
            assert "The library has no file" in result.content[0].text
    assert call_tool(server, "list_files").structured_content["media"] == [NAME, "broken.mp4"]
    found = call_tool(server, "search_library", query='"Zanzibar"').structured_content
    assert not any("Zanzibar" in moment["text"] for moment in found["moments"])


def test_invalid_arguments_report_their_cause(server):
    for tool, arguments, expected_message in [
        ("get_timeline", {"media": "broken.mp4"}, ": broken.mp4 is not a video or audio file"),
        ("get_timeline", {"media": NAME, "start": "9:00"}, "before the start of 9:00"),
        ("get_frame", {"media": NAME, "time": "noon"}, "noon"),
        ("get_frame", {"media": NAME, "time": 500}, "ends at 0:12, before the time 8:20"),
        ("ask_question", {"media": NAME, "question": "?"}, "question is empty"),
        ("search_library", {"query": " "}, "query is empty"),
    ]:
        result = call_tool(server, tool, **arguments)
        assert result.is_error
        assert expected_message in result.content[0].text


def test_long_call_reports_progress_and_stops_when_cancelled(server, monkeypatch):
    stopped = threading.Event()

    def listen_forever(recording, speech):
        try:
            while True:
                report_progress("Listening", 0.5)
                time.sleep(0.01)
        finally:
            stopped.set()

    async def cancel_at_progress():
        async def handle_progress(progress, total, message):
            if message == "Listening: 50%":
                task.cancel()

        async with Client(server) as client:
            call = client.call_tool(
                "get_timeline", {"media": NAME}, progress_callback=handle_progress
            )
            await asyncio.wait([task := asyncio.create_task(call)], timeout=300)
            return task.cancelled() and await asyncio.to_thread(stopped.wait, 300)

    monkeypatch.setattr(Recording, "listen", listen_forever)
    monkeypatch.setattr("harken.mcp.tools._PROGRESS_INTERVAL_SECONDS", 0.01)
    assert asyncio.run(cancel_at_progress())

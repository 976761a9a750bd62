import asyncio
import json
import re
import shutil

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from fastapi import Request
from playwright.sync_api import expect, sync_playwright

from harken.media import Media

CHROMIUM_FLAGS = """
    --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync
    --disable-component-update --use-fake-device-for-media-stream --use-fake-ui-for-media-stream
""".split()  # noqa: SIM905
TIMEOUT_MS = 120_000  # Only turns a hang into a failure.
MARKUP = "<img src=x onerror=alert(1)>"
EVIDENCE = {
    "sounds": [{"label": "alarm", "start": 6, "end": 9.5, "score": 0.9}],
    "speech": [{"start": 1, "end": 3, "text": "Hello.", "speaker": 2}],
    "warnings": [],
}
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser):
    """A page that must have no script error, CSP violation or request to another host."""
    errors = []

    def check_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "blob:", "data:")):
            errors.append(request.url)

    with browser.new_context(viewport={"width": 1200, "height": 900}) as context:
        context.set_default_timeout(TIMEOUT_MS)
        page = context.new_page()
        page.on("request", check_request)
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda message: "Policy" in message.text and errors.append(message.text))
        yield page
    assert errors == []


@pytest.fixture
def questions(page):
    """The intercepted `/ask` routes that await a response. `/listen` returns EVIDENCE."""

    def fulfill_listen(route):
        hearing = EVIDENCE | {"duration": 12, "has_audio": True, "language": "en"}
        fulfill_job(route, "WEBVTT\n" if "format" in route.request.post_data_json else hearing)

    routes = []
    page.route("**/listen", fulfill_listen)
    page.route("**/ask", lambda route: routes.append(route))
    return routes


def fulfill_job(route, result):
    body = f"event: result\ndata: {json.dumps(result)}\n\n"
    route.fulfill(body=body, content_type="text/event-stream")


def pop_route(page, routes):
    expect(page.get_by_role("button", name="Cancel answering")).to_be_visible()
    while not routes:
        page.evaluate("new Promise(requestAnimationFrame)")  # Dispatches Playwright's events.
    return routes.pop(0)


def answer_next_question(page, routes, text, frames=()):
    """Answer the oldest request in `routes` with `text`, and return the request's body."""
    route = pop_route(page, routes)
    answer = {"answer": text, "frames": frames, "listened": True, "looked": bool(frames)}
    fulfill_job(route, EVIDENCE | answer)
    expect(page.locator(".answer", has_text=text)).to_be_visible()
    return route.request.post_data_json


def open_example(page, server, example):
    page.goto(server.url)
    choose_file(page, example.read_bytes(), example.name)
    expect(page.get_by_role("list", name="Timeline")).to_contain_text("alarm")


def search_library(page, query):
    page.get_by_role("searchbox").fill(query)
    page.keyboard.press("Enter")


def submit_question(page, question):
    page.get_by_label("Your question").fill(question)
    page.keyboard.press("Enter")


def choose_file(page, content, name):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose a file").press("Enter")
    chooser.value.set_files({"name": name, "mimeType": "", "buffer": content})


def drop_file(page, text, name):
    files = page.evaluate_handle("new DataTransfer()")
    files.evaluate("(files, [text, name]) => files.items.add(new File([text], name))", [text, name])
    page.dispatch_event("main", "drop", {"dataTransfer": files})


def ask_question(page, question):
    """Submit `question`, and return its turn after the evidence appears."""
    submit_question(page, question)
    turn = page.locator("#turns > li").filter(has_text=question)
    expect(turn.get_by_role("group", name="Evidence")).to_be_visible()
    return turn


def get_seek_time(page, action):
    """Call `action`, and return the time to which the player seeks."""
    page.locator("#player").evaluate(
        """player => { window.seekTime = new Promise(resolve => player.onseeking = () => {
            player.pause();
            resolve(player.currentTime);
        }) }"""
    )
    action()
    return page.evaluate("seekTime")


def find_axe_violations(page):
    return [violation["id"] for violation in Axe().run(page).response["violations"]]


def test_upload_ask_follow_up_seek_and_download(page, server, example):
    page.goto(server.url)
    assert find_axe_violations(page) == []
    choose_file(page, example.read_bytes(), "kitchen.mp4")
    entries = page.get_by_role("list", name="Timeline").get_by_role("button")
    alarm = entries.filter(has_text="alarm")
    assert get_seek_time(page, alarm.click) == pytest.approx(6, abs=0.6)
    page.keyboard.press("Home")
    expect(entries.first).to_be_focused()
    assert get_seek_time(page, lambda: page.keyboard.press("Enter")) == pytest.approx(1, abs=0.6)

    expect(ask_question(page, "Can you hear an alarm?").locator(".modalities")).to_have_text(
        "Listened"
    )
    follow_up = ask_question(page, "When?")
    expect(follow_up.locator(".answer")).to_contain_text("0:06")
    expect(page.get_by_role("status")).to_contain_text(follow_up.locator(".answer").inner_text())
    moment = follow_up.get_by_role("button", name="alarm")
    assert get_seek_time(page, moment.click) == pytest.approx(6, abs=0.6)
    visual_turn = ask_question(page, "What colour is the house?")
    expect(visual_turn.locator(".modalities")).to_have_text("Looked")
    expect(visual_turn.get_by_role("img")).to_have_js_property("naturalWidth", 640)

    for format, prefix in {"srt": "1\n00:00:0", "vtt": "WEBVTT"}.items():
        with page.expect_download() as download:
            page.get_by_role("link", name=f"Download {format}").click()
        assert download.value.suggested_filename == f"kitchen.{format}"
        assert download.value.path().read_text().startswith(prefix)
    cue_text = page.evaluate("[...player.textTracks[0].cues].map(cue => cue.text).join()")
    assert "kitchen table" in cue_text
    assert "[alarm" in cue_text

    page.get_by_role("button", name="Describe the sound").click()
    expect(page.locator("#caption")).not_to_be_empty()

    assert find_axe_violations(page) == []
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 320, "height": 640})
    assert find_axe_violations(page) == []
    assert page.evaluate("document.documentElement.scrollWidth") == 320

    page.once("dialog", lambda dialog: dialog.dismiss())
    page.get_by_role("button", name="Start again").click()
    expect(page.locator("#turns > li")).to_have_count(3)
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Start again").click()
    expect(page.locator("#turns > li")).to_have_count(0)


def test_key_dialog_can_be_dismissed_and_clears_a_wrong_key(page, start_server, library):
    page.goto(start_server(library=library, api_key="sesame").url)
    key_input = page.get_by_label("API key")
    expect(key_input).to_be_focused()
    key_input.press("Escape")
    page.get_by_role("button", name="Enter key").press("Enter")
    expect(key_input).to_be_visible()
    key_input.fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("That key is wrong.")).to_be_visible()
    expect(key_input).to_have_value("")
    assert find_axe_violations(page) == []
    key_input.fill("sesame")
    page.keyboard.press("Enter")
    expect(page.locator("#search-summary")).to_have_text("2 files.")
    search_library(page, "someone mentions the keys")
    result = page.get_by_role("button", name="Said:").filter(has_text="2026/kitchen.mp4")
    assert get_seek_time(page, result.click) == pytest.approx(1, abs=0.6)
    expect(page.get_by_text("broken.mp4 is not a video")).to_be_visible()
    expect(page.get_by_role("list", name="Timeline")).to_contain_text("alarm")


def test_pasting_the_printed_url_into_an_open_tab_unlocks_it(page, start_server, library):
    server = start_server(library=library, api_key="sesame")
    page.goto(server.url)
    expect(page.get_by_label("API key")).to_be_visible()
    page.evaluate("location.hash = 'key=sesame'")
    expect(page.locator("#search-summary")).to_have_text("2 files.")


@pytest.mark.parametrize("color_scheme", ["light", "dark"])
def test_api_reference_works_offline(page, start_server, color_scheme):
    page.emulate_media(color_scheme=color_scheme)
    page.goto(f"{start_server(api_key='sesame').url}/docs")
    expect(page.get_by_text("/v1/fix")).to_be_visible()
    assert page.locator("html.dark-mode").count() == (color_scheme == "dark")
    assert find_axe_violations(page) == []


def test_page_reads_the_key_from_the_url_and_shows_warnings(page, start_server, truncated_example):
    server = start_server(library=truncated_example.parent, api_key="sesame")
    page.goto(f"{server.url}/#key=sesame")
    page.get_by_role("searchbox").fill("someone mentions the keys")
    assert "sesame" not in page.url
    page.keyboard.press("Enter")
    expect(page.locator("#search-omissions li")).to_contain_text("truncated.mp4: ")
    page.get_by_role("button", name="Said:").first.click()
    expect(page.locator("#warnings")).to_contain_text("truncated.mp4: ")
    expect(ask_question(page, "Can you hear an alarm?").locator(".warning")).to_be_visible()
    assert find_axe_violations(page) == []

    shutil.rmtree(truncated_example.parent)
    page.get_by_role("button", name="Find").click()
    expect(page.get_by_text("Check that its drive is connected")).to_be_visible()
    expect(page.locator("#search-summary")).to_have_text("The search was incomplete.")


def test_reload_and_navigation_keep_the_file_and_conversation(page, server, example, questions):
    open_example(page, server, example)
    submit_question(page, "First?")
    answer_next_question(page, questions, "One.")
    submit_question(page, "Unanswered?")
    page.get_by_label("Your question").fill("Half typed")
    get_seek_time(page, page.get_by_role("button", name="0:06 alarm").first.click)

    def check_state():
        expect(page.get_by_role("heading", name="kitchen.mp4")).to_be_visible()
        expect(page.locator(".answer").first).to_have_text("One.")
        expect(page.get_by_role("heading", name="Unanswered?")).to_be_visible()
        expect(page.get_by_label("Your question")).to_have_value("Half typed")

    page.reload()
    check_state()
    expect(page.get_by_text("Not answered.")).to_be_visible()
    expect(page.locator("#player")).to_have_js_property("videoWidth", 640)
    assert page.evaluate("player.currentTime") >= 6
    assert "/play/" in page.evaluate("player.src")  # The original file, and not segments.
    page.route("**/docs", lambda route: route.fulfill(body="Reference"))
    page.get_by_role("link", name="API reference").click()
    page.wait_for_url("**/docs")
    page.go_back()
    check_state()
    drop_file(page, "Not media.", f"{MARKUP}.mp4")
    expect(page.get_by_role("alert").filter(has_text=f"{MARKUP}.mp4 is not a")).to_be_in_viewport()
    check_state()
    choose_file(page, example.read_bytes(), f"{MARKUP}.mp4")
    expect(page.get_by_role("heading", name=MARKUP)).to_be_focused()
    expect(page.locator("#turns > li")).to_have_count(0)
    page.go_back()
    check_state()

    with page.expect_download() as download:
        page.get_by_role("button", name="Save file").click()
    assert download.value.path().read_bytes() == example.read_bytes()
    upload_id = page.url.partition("upload=")[2]
    page.once("dialog", lambda dialog: dialog.accept())
    with page.expect_response(f"**/{upload_id}"):
        page.get_by_role("button", name="Delete upload").click()
    assert upload_id not in server.store.items


def test_cancelled_analysis_can_be_retried_after_the_upload_expires(
    page, start_server, write_media_file, make_tone, wait_until
):
    server = start_server()
    page.goto(server.url)
    with server.block_job_queue():
        choose_file(page, write_media_file("tone.mp4", {0: make_tone(1)}).read_bytes(), "tone.mp4")
        expect(page.get_by_role("progressbar", name="Waiting for other work")).to_be_visible()
        page.get_by_role("button", name="Cancel listening").click()
        expect(page.get_by_role("heading", name="Timeline")).to_be_focused()
        wait_until(lambda: not server.job_queue.pending_jobs)
    (expired_id,) = server.store.items
    server.http.delete(f"/v1/media/{expired_id}")
    with page.expect_response(lambda response: response.url.endswith("/listen") and response.ok):
        page.get_by_role("button", name="Listen again").click()
    assert list(server.store.items) not in ([], [expired_id])


def test_cancelled_upload_is_deleted(page, start_server, example, monkeypatch, wait_until):
    server, is_disconnected = start_server(), Request.is_disconnected

    async def wait_for_disconnect(request):
        """Delay the response until the closed connection reaches the server."""
        while not await is_disconnected(request):
            await asyncio.sleep(0.05)
        return True

    monkeypatch.setattr(Request, "is_disconnected", wait_for_disconnect)
    page.goto(server.url)
    choose_file(page, example.read_bytes(), "kitchen.mp4")
    wait_until(lambda: server.store.items)
    page.get_by_role("button", name="Cancel uploading").click()
    wait_until(lambda: not any(server.store.directory.iterdir()))


@pytest.mark.usefixtures("questions")
def test_recording_survives_escape_a_stopped_microphone_and_a_failed_upload(page, server):
    page.goto(server.url)
    page.get_by_role("button", name="Record sound").click()
    expect(page.get_by_role("timer")).to_have_text(re.compile("0:(?!00)"))
    page.once("dialog", lambda dialog: dialog.dismiss())
    with page.expect_event("dialog"):
        page.keyboard.press("Escape")
    page.locator("#camera-preview").evaluate(
        "video => video.srcObject.getTracks()[0].dispatchEvent(new Event('ended'))"
    )
    expect(page.get_by_text("The microphone stopped.")).to_be_visible()
    page.route("**/v1/media", lambda route: route.abort(), times=1)
    page.get_by_role("button", name="Stop and use it").press("Enter")
    expect(page.get_by_text("the server cannot be reached")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("button", name="Save the recording").click()
    choose_file(page, download.value.path().read_bytes(), download.value.suggested_filename)
    expect(page.get_by_role("heading", name="Recording.webm")).to_be_visible()
    expect(page.locator("#media-info")).to_contain_text("no picture")


@pytest.mark.usefixtures("questions")
@pytest.mark.parametrize(
    ("name", "audio", "video", "offset", "expected_codec"),
    [
        ("dolby.mp4", "ac3", "libx264", 0, "avc1.640028"),
        ("old.avi", "mp3", "mpeg4", 0, "avc1.42E01F"),  # Only this one is transcoded.
        ("camcorder.ts", "ac3", "libx264", 1, "avc1.640028"),
        ("offset.mkv", "aac", "libx264", 10, "avc1.640028"),
    ],
)
def test_every_format_plays_with_sound_and_seeks(
    page, server, write_media_file, make_tone, name, audio, video, offset, expected_codec
):
    times = offset + np.arange(60) / 5  # Frame i has the grey level 4i, so 6 s has 120.
    sound = {offset: make_tone(12, 48000)}
    path = write_media_file(name, sound, times, rate=48000, audio=audio, video=video)
    mime_types = set()
    page.on("response", lambda response: mime_types.add(response.headers.get("content-type", "")))
    page.goto(server.url)
    choose_file(page, path.read_bytes(), name)
    player = page.locator("#player")
    expect(player).to_have_js_property("readyState", 4)
    assert get_seek_time(page, page.get_by_role("button", name="0:06 alarm").click) < 6.5
    expect(player).to_have_js_property("seeking", False)
    expect(player).to_have_js_property("readyState", 4)
    grey_level = player.evaluate(
        """player => {
            const context = new OffscreenCanvas(1, 1).getContext("2d");
            context.drawImage(player, 0, 0, 1, 1);
            return context.getImageData(0, 0, 1, 1).data[0];
        }"""
    )
    assert grey_level == pytest.approx(120, abs=10)
    player.evaluate("player => { player.playbackRate = 16; player.play(); }")
    expect(player).to_have_js_property("ended", True)  # A gap between segments would stall it.
    assert player.evaluate("player => player.webkitAudioDecodedByteCount") > 0
    expect(page.locator("#player-error")).to_be_empty()
    video_types = {mime_type for mime_type in mime_types if mime_type.startswith("video/")}
    assert video_types == {f'video/mp4; codecs="{expected_codec}"'}


@pytest.mark.usefixtures("questions")
def test_playback_transcodes_after_a_remuxed_segment_fails(
    page, server, write_media_file, make_tone
):
    path = write_media_file(
        "dolby.mp4", {0: make_tone(2, 48000)}, np.arange(10) / 5, rate=48000, audio="ac3"
    )
    headers = {"Content-Type": 'video/mp4; codecs="avc1.640028"', "Harken-Span": "[0, 2]"}
    page.route(
        re.compile(r"stream=video.*remux=true"),
        lambda route: route.fulfill(body="Not a segment.", headers=headers),
    )
    page.goto(server.url)
    choose_file(page, path.read_bytes(), path.name)
    expect(page.locator("#player")).to_have_js_property("readyState", 4)
    expect(page.locator("#player-error")).to_be_empty()


def test_subtitles_of_the_previous_file_disappear(page, server, example, questions):
    def has_cue():  # Cues are rendered in the player's closed shadow tree.
        return "Old cue" in json.dumps(
            session.send("DOM.getDocument", {"depth": -1, "pierce": True})
        )

    session, subtitles = page.context.new_cdp_session(page), "WEBVTT\n\n00:00.000 --> 00:09.000\n"
    page.route(
        "**/listen",
        lambda route: (
            fulfill_job(route, f"{subtitles}Old cue\n")
            if "format" in route.request.post_data_json
            else route.fallback()
        ),
        times=3,
    )
    open_example(page, server, example)
    get_seek_time(page, page.get_by_role("button", name="0:06 alarm").click)
    expect(page.locator("track")).to_have_js_property("readyState", 2)
    expect(page.locator("#player")).to_have_js_property("seeking", False)
    assert has_cue()
    choose_file(page, example.read_bytes(), "other.mp4")
    expect(page.get_by_role("heading", name="other.mp4")).to_be_visible()
    expect(page.locator("track")).to_have_js_property("readyState", 2)
    assert not has_cue()


def test_questions_are_answered_when_storage_is_full(page, server, example, questions):
    open_example(page, server, example)
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('Quota'); }; }")
    submit_question(page, "First?")
    answer_next_question(page, questions, "One.")
    expect(page.get_by_text("This tab's storage is full")).to_be_visible()


@pytest.mark.usefixtures("questions")
def test_page_names_the_host_of_a_remote_model(page, server, example, assistant, monkeypatch):
    monkeypatch.setattr(assistant.models, "remote_answerer", None)
    assistant.models.configure_remote_model("https://models.invalid/v1", "unused")
    open_example(page, server, example)
    expect(page.locator("#model-notice")).to_contain_text("go to the model at models.invalid.")


@pytest.mark.usefixtures("questions")
@pytest.mark.parametrize(("width", "height"), [(1366, 657), (390, 720)])
def test_search_progress_and_results_scroll_into_view(
    page, start_server, library, example, width, height
):
    server, routes = start_server(library=library), []
    file = server.http.get("/v1/library/files").json()["files"][0]
    moment = {"id": file["id"], "media": file["name"], "start": 6, "end": 7, "text": "hit"}
    found = {"moments": [moment | {"modality": "sound"}] * 14, "failures": [], "warnings": []}
    page.route("**/v1/find", lambda route: routes.append(route))
    page.set_viewport_size({"width": width, "height": height})
    open_example(page, server, example)
    page.get_by_role("searchbox").evaluate("input => input.scrollIntoView(false)")
    search_library(page, "alarm")
    expect(page.get_by_role("button", name="Cancel searching")).to_be_in_viewport(ratio=0.95)
    while not routes:
        page.evaluate("new Promise(requestAnimationFrame)")  # Dispatches Playwright's events.
    fulfill_job(routes[0], found)
    expect(page.get_by_role("button", name="hit").first).to_be_in_viewport(ratio=0.95)


@pytest.mark.usefixtures("questions")
def test_playback_reports_a_network_error_as_one(page, server, example):
    open_example(page, server, example)
    media_urls = re.compile(r"/segment\?|/play/")
    page.route(media_urls, lambda route: route.abort())
    page.reload()
    expect(page.locator("#player-error")).to_contain_text("The server cannot be reached")
    expect(page.get_by_role("img", name="The frame at 0:00")).to_be_visible()
    page.unroute(media_urls)
    page.get_by_role("button", name="Retry playback").click()
    expect(page.locator("#player")).to_have_js_property("videoWidth", 640)


@pytest.mark.parametrize(("width", "height"), [(1366, 657), (390, 720)])
def test_questions_are_queued_and_answers_stay_in_view(
    page, server, example, questions, width, height
):
    page.set_viewport_size({"width": width, "height": height})
    open_example(page, server, example)
    for question in ("First?", "Second?", "Refused?", "Cancelled?"):
        submit_question(page, question)
    expect(page.get_by_text("Queued.", exact=True)).to_have_count(3)
    for text in ("One.", "Two."):
        body = answer_next_question(page, questions, text, frames=list(range(8)))
        expect(page.locator(".answer", has_text=text)).to_be_in_viewport(ratio=0.95)
    assert body["history"] == [{"question": "First?", "answer": "One."}]
    pop_route(page, questions).fulfill(status=400, json={"error": {"message": "Too long."}})
    expect(page.locator("#turns").get_by_text("Too long.")).to_be_in_viewport(ratio=0.95)
    page.get_by_role("button", name="Cancel answering").press("Enter")
    expect(page.locator("#turns > li").last).to_contain_text("Cancelled?Cancelled.")
    assert find_axe_violations(page) == []
    page.get_by_role("button", name="Edit").first.press("Enter")
    expect(page.get_by_label("Your question")).to_have_value("Refused?")
    assert page.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.usefixtures("questions")
def test_library_browses_pages_filters_clips_and_reports_changes(page, start_server, library):
    server = start_server(library=library)
    files = server.http.get("/v1/library/files").json()["files"]
    assert [file["name"] for file in files] == ["2026/kitchen.mp4", "broken.mp4"]
    moment = {"id": files[0]["id"], "media": files[0]["name"], "start": 6, "end": 7}
    moments = [
        moment | {"text": f"hit {rank}", "modality": modality, "low_confidence": rank == 13}
        for rank, modality in enumerate(["sound"] * 11 + ["ocr"] * 3)
    ]
    found = {"moments": moments, "failures": [], "warnings": []}
    page.route("**/v1/find", lambda route: fulfill_job(route, found))
    page.goto(server.url)
    results, summary = page.locator("#moments li"), page.locator("#search-summary")
    expect(results.first.locator("img")).to_have_js_property("naturalWidth", 640)
    report = {"indexed": 2, "unchanged": 0, "removed": 0, "failures": [], "warnings": []}
    page.route("**/v1/index", lambda route: fulfill_job(route, report))
    page.get_by_role("button", name="Update index").click()
    expect(summary).to_contain_text("2 files indexed")

    search_library(page, "alarm")
    expect(summary).to_have_text("14 moments found.")
    expect(results).to_have_count(12)
    page.get_by_role("button", name="Next").press("Enter")
    expect(results).to_have_count(2)
    expect(results.last).to_contain_text("low confidence")
    page.get_by_label("Show").select_option("ocr")
    expect(results).to_have_count(3)
    page.get_by_role("button", name="hit 11").press("Enter")
    expect(page.get_by_role("heading", name="2026/kitchen.mp4")).to_be_in_viewport()
    page.reload()
    expect(page.get_by_role("heading", name="2026/kitchen.mp4")).to_be_visible()
    expect(page.get_by_role("searchbox")).to_have_value("alarm")
    expect(results).to_have_count(3)
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 390, "height": 720})
    assert find_axe_violations(page) == []
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    page.get_by_role("button", name="hit 11").press("ArrowDown")
    page.keyboard.press("Tab")
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    assert Media(download.value.path()).duration == pytest.approx(3, abs=0.1)
    with (library / files[0]["name"]).open("ab") as file:
        file.write(b"edit")
    page.get_by_role("button", name="hit 11").click()
    expect(page.locator("#result-progress").get_by_text("has changed")).to_be_in_viewport()


@pytest.mark.usefixtures("questions", "empty_cache")
def test_timeline_shows_speakers_and_screen_text_and_enrols_a_span(page, server, example):
    screen_text = {"ocr_text": [{"time": 2, "text": MARKUP}], "warnings": ["A part is damaged."]}
    page.route("**/ocr", lambda route: fulfill_job(route, screen_text))
    open_example(page, server, example)
    page.get_by_role("button", name="Read on-screen text").press("Enter")
    entries = page.get_by_role("list", name="Timeline").get_by_role("button")
    expect(entries).to_contain_text(["Speaker 2: Hello.", f"On screen: {MARKUP}", "alarm"])
    expect(page.locator("#warnings")).to_have_text("A part is damaged.")
    entries.last.press("Enter")
    page.get_by_text("Enrol a sound").press("Enter")
    page.get_by_label("Name").fill("oven timer")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Enrolled oven timer.")).to_be_visible()
    expected_sound = {"name": "oven timer", "clip_count": 1, "duration": 3.5}
    assert server.http.get("/v1/sounds").json() == [expected_sound]
    assert find_axe_violations(page) == []

import io
import logging
import sys
from types import SimpleNamespace

from harken.cli.console import configure_logging, format_hearing, format_moment
from harken.records import Failure, Hearing, Moment, Speech


def test_records_escape_control_characters():
    text, escaped = "a\n\x1b[2J é", "a\\n\\x1b[2J é"
    hearing = Hearing(text, 2, True, [], [Speech(0, 1, text)], {})
    assert format_hearing(hearing) == f'{escaped} (0:02)\n  0:00-0:01  "{escaped}"\n'
    assert format_moment(Moment(text, 0, 1, 0.5, text)) == f"{escaped}  0:00-0:01  {escaped} (50%)"


def test_log_messages_go_to_the_current_stderr(monkeypatch):
    configure_logging()
    monkeypatch.setattr(sys, "stderr", new_stderr := io.StringIO())
    logging.getLogger("harken").warning("Done.")
    assert new_stderr.getvalue() == "Done.\n"


def test_log_messages_escape_control_characters(capsys):
    configure_logging()
    logging.getLogger("harken").warning("Skipping %s.", "\x1b[2J\n.mp4")
    assert capsys.readouterr().err == "Skipping \\x1b[2J\\n.mp4.\n"


def test_logged_traceback_keeps_its_line_breaks(capsys):
    configure_logging()
    try:
        raise ValueError("\x1b[2J")
    except ValueError:
        logging.getLogger("harken").exception("Failed.")
    message, header, *_, last_line = capsys.readouterr().err.splitlines()
    assert (message, last_line) == ("Failed.", "ValueError: \\x1b[2J")
    assert header.startswith("Traceback")


def test_extract_escapes_control_characters(run_cli, monkeypatch):
    failure = Failure("\x1b[2J.mp4", "\x1b[2J\n.mp4 is empty.")
    result = SimpleNamespace(written=0, kept=0, failures=[failure])
    monkeypatch.setattr("harken.research.extract", lambda *_, **__: result)
    status, _, stderr = run_cli("extract", "videos", "--out", "\x1bfeatures")
    assert status == 1
    assert stderr.splitlines() == [
        "harken: \\x1b[2J\\n.mp4 is empty.",
        "\\x1bfeatures: 0 written, 0 already there, 1 failed.",
    ]

import io
import logging
import sys

import pytest

from harken import cli


@pytest.fixture(autouse=True)
def restore_logger(monkeypatch):
    """Undo `configure_logging` after each test."""
    logger = logging.getLogger("harken")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logger, name, getattr(logger, name))


@pytest.fixture
def run_cli(assistant, monkeypatch, capsys):
    """Run a command in this process with the session's models; return (status, stdout, stderr)."""
    monkeypatch.setattr("harken.cli.options.create_assistant", lambda *_, **__: assistant)
    monkeypatch.setattr(cli, "configure_logging", lambda: None)

    def run_command(*arguments, stdin=""):
        monkeypatch.setattr(sys, "argv", ["harken", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        with pytest.raises(SystemExit) as system_exit:
            cli.run_app()
        return system_exit.value.code, *capsys.readouterr()

    return run_command

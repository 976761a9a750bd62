"""`harken mcp`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from harken.cli import options


def run_mcp_server(
    library: Annotated[Path, Option(description="The only directory that the tools may open.")],
    model: options.ModelOption = None,
    api_base: options.ApiBaseOption = None,
    local_model: options.LocalModelOption = None,
    sound_classifier: options.ClassifierOption = None,
    device: options.DeviceOption = None,
    speech_model: options.SpeechModelOption = None,
    language: options.LanguageOption = None,
    translate: options.TranslateOption = False,
    hotwords: options.HotwordsOption = None,
) -> None:
    """Let an assistant search and inspect a library, as an MCP server on stdin and stdout."""
    assistant = options.create_assistant(
        model,
        sound_classifier,
        device,
        api_base=api_base,
        local_model=local_model,
        speech_model=speech_model,
        language=language,
        translate=translate,
        hotwords=hotwords,
    )
    from harken.mcp import serve_mcp

    serve_mcp(library.expanduser(), assistant=assistant)  # A client's configuration has no shell.

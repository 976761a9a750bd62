"""Options that several commands accept."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack

from typer import Argument, Option

if TYPE_CHECKING:
    from harken.analysis.speech.options import SpeechKeywords
    from harken.assistant.engine import Harken

# readable=False: an unreadable input fails individually, instead of aborting the batch.
InputPaths = Annotated[list[Path], Argument(description="Files or directories.", readable=False)]
ModelOption = Annotated[
    str | None, Option(description="256m, 500m (default) or a checkpoint directory.")
]
ApiBaseOption = Annotated[
    str | None,
    Option(
        metavar="URL",
        description="An OpenAI-compatible server, whose model --model is sent the evidence and "
        "writes the answers. Its key is HARKEN_MODEL_API_KEY.",
    ),
]
LocalModelOption = Annotated[
    str | None, Option(description="With --api-base, Harken's own model: 256m or 500m (default).")
]
ClassifierOption = Annotated[
    str | None,
    Option(
        "--ear",
        description="The sound classifier: a Hugging Face audio-classification model, "
        "or the directory of one that you trained.",
    ),
]
DeviceOption = Annotated[
    str | None,
    Option(
        description="cpu, cuda or cpu-torch (the CPU without int8). By default, cuda if available."
    ),
]
SpeechModelOption = Annotated[
    str | None,
    Option(
        metavar="NAME",
        description="The Whisper for transcripts: base, small, a Hugging Face name or a directory. "
        "By default small, or base with --model 256m.",
    ),
]
LanguageOption = Annotated[
    str | None,
    Option(
        metavar="CODE",
        description="The spoken language, such as de. By default, detected for each passage.",
    ),
]
TranslateOption = Annotated[
    bool, Option("--translate", description="Translate speech into English.")
]
HotwordsOption = Annotated[
    str | None, Option(metavar="TEXT", description="Names and terms to favour in transcripts.")
]
ExcludeOption = Annotated[
    list[str] | None,
    Option(metavar="GLOB", description="Skip matching files and directories. Repeatable."),
]
SearchSpeechOption = Annotated[bool, Option(description="Include transcripts and subtitles.")]
SearchVisualOption = Annotated[
    bool, Option(description="Include frames, photographs and on-screen text.")
]
JsonOption = Annotated[bool, Option("--json", description="Print one JSON object per line.")]
OverwriteOption = Annotated[bool, Option("--overwrite", description="Replace the --out file.")]
StartOption = Annotated[
    str | None, Option(metavar="TIME", description="Start at this time, such as 90 or 1:30.")
]
EndOption = Annotated[str | None, Option(metavar="TIME", description="Stop at this time.")]
TrackOption = Annotated[
    int | None,
    Option(ge=1, description="The audio track, from 1. By default, the file's default track."),
]


def create_assistant(
    model: str | None = None,
    sound_classifier: str | None = None,
    device: str | None = None,
    *,
    api_base: str | None = None,
    local_model: str | None = None,
    **speech_keywords: Unpack[SpeechKeywords],
) -> Harken:
    """Return a `Harken` for the values of --model, --ear, --device and the other options."""
    from harken.assistant.engine import Harken

    return Harken(
        model,
        sound_classifier,
        device,
        api_base=api_base,
        local_model=local_model,
        **speech_keywords,
    )

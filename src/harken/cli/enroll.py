"""`harken enroll`: registering, listing and deleting the user's own sounds."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harken.cli import console, options
from harken.errors import UsageError
from harken.records import EnrolledSound


def enroll_sound(
    name: Annotated[str | None, Argument(description='Such as "front doorbell".')] = None,
    files: Annotated[list[Path] | None, Argument(description="Clips of the sound.")] = None,
    show_list: Annotated[bool, Option("--list", description="List the enrolled sounds.")] = False,
    delete: Annotated[
        str | None, Option(metavar="NAME", description="Delete a sound and its clips.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", description="Replace the clips of an enrolled sound.")
    ] = False,
    json: options.JsonOption = False,
    start: options.StartOption = None,
    end: options.EndOption = None,
    track: options.TrackOption = None,
    device: options.DeviceOption = None,
) -> None:
    """Teach Harken a sound from one to five clips, for subtitles, searches and answers."""
    from harken.media.directories import RECORDING_SUFFIXES, get_suffix

    if [name is not None, show_list, delete is not None].count(True) != 1 or (name and not files):
        raise UsageError(
            "Pass a name and clips (harken enroll NAME FILE...), --list or --delete NAME."
        )
    if name and get_suffix(name) in RECORDING_SUFFIXES:
        raise UsageError(
            f"{name} is a file name. Pass the sound's name first: harken enroll NAME FILE..."
        )
    assistant = options.create_assistant(device=device)
    if delete is not None:
        assistant.delete_enrolled(delete)
        console.print_message(f"Deleted {delete}.")
        return
    if name is None:
        sounds = assistant.list_enrolled()
    else:
        clips = files or []
        sounds = [
            assistant.enroll(name, clips, start=start, end=end, track=track, overwrite=overwrite)
        ]
    for sound in sounds:
        print(console.format_json(sound) if json else _format_sound(sound))
    if not sounds:
        console.print_message("No sounds are enrolled.")


def _format_sound(sound: EnrolledSound) -> str:
    clips = f"{sound.clip_count} clip{'s' * (sound.clip_count > 1)}"
    return f"{sound.name}: {clips}, {sound.duration:.1f} s"

"""`harken serve` and `harken cache`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harken.cli import console, options
from harken.errors import UsageError


def run_server(
    host: Annotated[
        str, Option(description="An address open to other machines needs an API key.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(description="0 selects any free port.")] = 8000,
    library: Annotated[Path | None, Option(description="A directory to search and play.")] = None,
    api_key: Annotated[
        str | None, Option(envvar="HARKEN_API_KEY", description="The key that clients must send.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, Option(description="Another host name that clients may use. Repeatable.")
    ] = None,
    max_upload_mb: Annotated[int, Option(ge=1, description="The upload size limit.")] = 4000,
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
    """Serve a web page for playing and asking about files, and an HTTP API."""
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
    from harken import web

    web.serve(
        host,
        port,
        library=library,
        api_key=api_key,
        allow_hosts=allow_host or (),
        max_upload_mb=max_upload_mb,
        assistant=assistant,
    )


def manage_cache(
    paths: Annotated[
        list[Path] | None,
        Argument(description="Files or directories for --remove.", readable=False),
    ] = None,
    clear: Annotated[bool, Option("--clear", description="Empty the cache.")] = False,
    remove: Annotated[
        bool,
        Option("--remove", description="Delete what is cached about PATHS, which need not exist."),
    ] = False,
) -> None:
    """Show or clear the cache of detected sounds, transcripts and frame features."""
    from harken.analysis.file_cache import open_analysis_cache, prune_cache

    if remove != bool(paths):
        raise UsageError("Pass --remove and paths together: harken cache --remove clip.mp4.")
    cache = open_analysis_cache()
    for path in paths or ():
        removed_count = options.create_assistant().remove_from_cache(path)
        console.print_message(f"Recordings removed for {path}: {removed_count}.")
    if clear:
        cache.clear()
    prune_cache(cache, throttle=False)
    used_megabytes, max_megabytes = cache.get_size() / 1e6, cache.max_bytes / 1e6
    print(f"{cache.directory}: {used_megabytes:,.1f} MB of at most {max_megabytes:,.0f} MB")

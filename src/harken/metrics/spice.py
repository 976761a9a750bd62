"""SPICE (Anderson et al., 2016), computed by the official Java classes through spice.js."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from harken.cache import DiskCache
from harken.environment import get_thread_count
from harken.errors import FormatError, ModelError
from harken.files import get_cache_directory, make_temporary_prefix
from harken.metrics.arrays import FloatArray
from harken.metrics.downloads import RemoteFile, fetch_file
from harken.metrics.official import find_tool_directory
from harken.progress import report_progress

MAX_WORD_COUNT = 200  # Heuristic. The parser's time is cubic in it, and its memory quadratic.
_MAX_THREAD_COUNT = 4  # Heuristic. Each thread needs its own chart within the heap.
# The heap is limited, because garbage otherwise fills it. The models take 250 MB, and a thread's
# chart about 0.03 MB for each squared word. Both figures here are at least tripled.
_BASE_HEAP_MEGABYTES, _CHART_MEGABYTES = 900, 0.1
_MAX_CACHE_BYTES = 10**9  # Heuristic: 240,000 captions, at a disk block each.
_CACHE_VERSION = 1  # Increase it when the parser or its settings change.
_MAVEN_CENTRAL = "https://repo.maven.apache.org/maven2"
_CORENLP = f"{_MAVEN_CENTRAL}/edu/stanford/nlp/stanford-corenlp/3.6.0/stanford-corenlp-3.6.0"
_JARS = (
    RemoteFile(  # Rhino 1.8 needs Java 11.
        f"{_MAVEN_CENTRAL}/org/mozilla/rhino/1.7.15.1/rhino-1.7.15.1.jar",
        "f3520a0e2e22d550f1216a456be233eb5385bf08e3219407dece7a16369eb38f",
        1,
    ),
    RemoteFile(
        f"{_CORENLP}.jar", "d341d5863276f55782c5ef73212222d6b3b48e02ae1951ab6de7618d28b12742", 7
    ),
    RemoteFile(
        f"{_CORENLP}-models.jar",
        "d285157bd7887ee3018094b5dbae092e49088b023361ccdb550ee1daf9b2c9bd",
        378,
    ),
)
_JAVA_OPTIONS = (
    "-XX:+ExitOnOutOfMemoryError",  # CoreNLP would otherwise continue with an empty parse.
    "-XX:+UseSerialGC",  # It leaves the cores to the parser.
    "-Duser.language=en",  # SPICE lower-cases lemmas in the default locale.
)


def compute_spice(items: Sequence[Sequence[str]]) -> FloatArray:
    """Return the F-score of each item, which is a tokenised hypothesis and its references.

    Each caption's parse is cached. Raise FormatError for a caption over MAX_WORD_COUNT, and
    ModelError if Java is missing, or a download or the tool fails.
    """
    captions = list(dict.fromkeys(caption for item in items for caption in item))
    for caption in captions:
        if (word_count := len(caption.split())) > MAX_WORD_COUNT:
            raise FormatError(
                f"The text that starts {caption[:40]!r} has {word_count} words, and SPICE's limit "
                f"is {MAX_WORD_COUNT}. Shorten it."
            )
    parse_cache = DiskCache(get_cache_directory() / "spice", _MAX_CACHE_BYTES, _CACHE_VERSION)
    parses = [entry and entry["tuples"] for entry in map(parse_cache.get, captions)]
    indices = {caption: index for index, caption in enumerate(captions)}
    request = {
        "captions": captions,
        "parses": parses,
        "items": [[indices[caption] for caption in item] for item in items],
        "threadCount": min(get_thread_count(), _MAX_THREAD_COUNT),
    }
    unparsed_count, scores = parses.count(None), []
    with closing(_run_script(request)) as messages:
        for parsed_count, message in enumerate(messages, start=1):
            if "scores" in message:
                scores = message["scores"]
            else:
                parse_cache.put({"tuples": message["tuples"]}, captions[message["index"]])
                report_progress("Parsing", parsed_count, unparsed_count)
    return np.array(scores, float)


def set_up_spice() -> None:
    """Download SPICE's parser and start it once. Raise ModelError if it cannot run."""
    request = {"captions": ["a dog barks"], "parses": [None], "items": [], "threadCount": 1}
    list(_run_script(request))


def _find_java() -> str:
    """Return the `java` on the PATH, or else JAVA_HOME's, or raise ModelError."""
    java_home = os.environ.get("JAVA_HOME")
    if java := shutil.which("java") or (java_home and shutil.which(Path(java_home, "bin/java"))):
        return java
    raise ModelError(
        "SPICE needs Java 8 or later, and `java` is in neither PATH nor JAVA_HOME. Install it, "
        "for example with `apt install default-jre-headless` or `conda install openjdk`."
    )


@cache  # Verifying the checksums takes about a second.
def _build_class_path() -> str:
    # The manifest of SPICE's jar adds the other libraries that pycocoevalcap contains.
    jars = [*map(fetch_file, _JARS), find_tool_directory("spice") / "spice-1.0.jar"]
    return os.pathsep.join(map(str, jars))


def _run_script(request: dict[str, Any]) -> Generator[dict[str, Any]]:
    """Yield the messages of spice.js for `request`. Closing the iterator kills the process."""
    word_counts = sorted(len(caption.split()) for caption in request["captions"])
    chart_size = sum(count**2 for count in word_counts[-request["threadCount"] :])
    heap_megabytes = round(_BASE_HEAP_MEGABYTES + _CHART_MEGABYTES * chart_size)
    command = [_find_java(), f"-Xmx{heap_megabytes}m", *_JAVA_OPTIONS, "-cp", _build_class_path()]
    command += ["org.mozilla.javascript.tools.shell.Main", "-version", "200"]  # ES6.
    with tempfile.TemporaryDirectory(prefix=make_temporary_prefix()) as directory:
        request_path, log_path = Path(directory, "request.json"), Path(directory, "stderr.txt")
        request_path.write_text(json.dumps(request), encoding="ascii")
        command += [str(Path(__file__).with_suffix(".js")), str(request_path)]
        with (
            log_path.open("wb") as log,
            subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log
            ) as process,
        ):
            assert process.stdout is not None
            try:
                for line in process.stdout:
                    if line.startswith(b"{"):
                        yield json.loads(line)
                    else:  # The JVM prints its own errors to stdout.
                        log.write(line)
                process.wait()
            finally:
                process.kill()
        if process.returncode:
            lines = log_path.read_text(errors="replace").splitlines()
            errors = (line for line in lines if "Error" in line or "Exception" in line)
            reason = next(errors, lines[-1] if lines else "no message").strip().rstrip(".")
            raise ModelError(
                f"SPICE failed in {command[0]} with exit status {process.returncode}: {reason}. "
                "It needs a 64-bit Java, version 8 or later."
            )

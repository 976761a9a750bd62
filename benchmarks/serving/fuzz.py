"""Schemathesis on the server's own OpenAPI schema, with a real upload and a real library.

It fails on any 5xx, and on any reply that the schema does not describe.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import BENCHMARK_DIRECTORY
from benchmarks.serving.client import run_server, upload_file

EXAMPLES = BENCHMARK_DIRECTORY.parent / "examples"
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance"
)
# Random ids would only ever meet 404, and deleting the upload would leave none.
SETTINGS = """
[[operations]]
include-path-regex = "^/v1/media/"
exclude-method = "DELETE"
parameters = {{ id = "{media_id}" }}
"""


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", default="20", help="for each route")
    parser.add_argument("--paths", default=".", help="a regular expression that selects routes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        os.environ["HARKEN_DATA_DIR"] = directory
        sys.exit(_run_schemathesis(directory, options.examples, options.paths))


def _run_schemathesis(directory: str, example_count: str, path_pattern: str) -> int:
    with run_server("256m", "--library", EXAMPLES) as (http, _):
        media_id = upload_file(http, EXAMPLES / "kitchen.mp4").rpartition("/")[2]
        Path(directory, "schemathesis.toml").write_text(SETTINGS.format(media_id=media_id))
        command = [
            *(Path(sys.executable).with_name("schemathesis"), "run"),
            str(http.base_url.join("/openapi.json")),
            *("--checks", CHECKS, "--max-examples", example_count, "--seed", "0"),
            *("--phases", "examples,coverage,fuzzing", "--request-timeout", "300"),
            *("--include-path-regex", path_pattern),
            *("--header", f"Authorization: {http.headers['Authorization']}"),
        ]
        return subprocess.run(command, cwd=directory).returncode


if __name__ == "__main__":
    main()

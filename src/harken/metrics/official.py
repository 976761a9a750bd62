"""The files of the official Java tools, which the pycocoevalcap package contains."""

from importlib.util import find_spec
from pathlib import Path

from harken.errors import ModelError


def find_tool_directory(tool: str) -> Path:
    """Return the directory of "meteor" or "spice" without importing it, or raise ModelError."""
    spec = find_spec("pycocoevalcap")
    for root in (spec and spec.submodule_search_locations) or ():
        if (directory := Path(root, tool)).is_dir():
            return directory
    raise ModelError(
        f"{tool.upper()} needs files from pycocoevalcap. Run `pip install pycocoevalcap==1.2`."
    )

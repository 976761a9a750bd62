"""List the benchmarks, or run one: `python -m benchmarks NAME [ARGUMENT]...`."""

import ast
import runpy
import sys
from pathlib import Path


def list_benchmarks() -> dict[str, str]:
    """Return the first docstring line of each module that has a `main`, by "subject.module"."""
    summaries = {}
    for path in sorted(Path(__file__).parent.glob("*/*.py")):
        module = ast.parse(path.read_bytes())
        has_main = any(getattr(node, "name", None) == "main" for node in module.body)
        if has_main and path.parent.name != "peers":
            summaries[f"{path.parent.name}.{path.stem}"] = ast.get_docstring(module).split("\n")[0]
    return summaries


def main() -> None:
    """Run the benchmark that the first argument names. Without one, print the list."""
    summaries, name = list_benchmarks(), sys.argv.pop(1) if sys.argv[1:] else None
    if name in summaries:
        runpy.run_module(f"benchmarks.{name}", run_name="__main__", alter_sys=True)
    elif name in (None, "-h", "--help"):
        print(__doc__, *(f"{name:27}{summary}" for name, summary in summaries.items()), sep="\n")
    else:
        sys.exit(f"Unknown benchmark {name!r}. Run `python -m benchmarks` for the list.")


if __name__ == "__main__":
    main()

"""The entry point of the `harken` command and of `python -m harken`.

It imports nothing slow at module level, so that Ctrl-C during start-up is already handled.
"""

import os
import sys

INTERRUPTED_EXIT_STATUS = 130  # 128 + SIGINT, as shells and Typer report it.


def main() -> None:
    """Run the command line. After Ctrl-C, exit with status 130 and no traceback."""
    is_interrupted = False

    def handle_interrupt(*_: object) -> None:
        nonlocal is_interrupted
        is_interrupted = True
        raise KeyboardInterrupt

    def handle_unraisable(unraisable: sys.UnraisableHookArgs) -> None:
        # Python would print and discard an interrupt that arrives in a finalizer or a callback.
        if unraisable.exc_type is KeyboardInterrupt:
            os._exit(INTERRUPTED_EXIT_STATUS)
        sys.__unraisablehook__(unraisable)

    try:
        sys.unraisablehook = handle_unraisable
        import signal

        # A background job inherits SIG_IGN, and must keep it.
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, handle_interrupt)
        from harken import cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED_EXIT_STATUS)
    except Exception:
        # An extension module that is interrupted while it initialises raises ImportError.
        if is_interrupted:
            sys.exit(INTERRUPTED_EXIT_STATUS)
        raise


if __name__ == "__main__":
    main()

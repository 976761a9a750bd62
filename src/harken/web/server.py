"""Starting and stopping the server.

Inference runs on the calling thread, as in any other command, and uvicorn on a second thread.
Ctrl-C therefore interrupts a long job immediately, and torch keeps a single thread pool.
"""

import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from ipaddress import ip_address
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from harken.assistant.engine import Harken
from harken.errors import HarkenError, UsageError
from harken.files import make_temporary_prefix
from harken.web.app import create_app
from harken.web.jobs import JobQueue
from harken.web.settings import MEGABYTE, Limits, create_access_policy
from harken.web.store import MediaLibrary, MediaStore

_STOP_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")  # Windows has no SIGHUP.


def serve(
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    library: str | os.PathLike[str] | None = None,
    api_key: str | None = None,
    allow_hosts: Iterable[str] = (),
    max_upload_mb: int = Limits.max_upload_bytes // MEGABYTE,
    assistant: Harken | None = None,
) -> None:
    """Serve the page and the HTTP API until interrupted. Raise HarkenError if it cannot start.

    `library` is a directory that clients may search and play. Any `host` but loopback needs an
    `api_key`. `allow_hosts` are further host names that clients may use.
    Without `api_key`, searching `library` needs a random key, which the printed URL contains.
    """
    media_library = None if library is None else MediaLibrary(Path(library))
    limits = Limits(max_upload_bytes=max_upload_mb * MEGABYTE)
    assistant, job_queue = assistant or Harken(), JobQueue()
    policy = create_access_policy(host, api_key, allow_hosts)
    fragment = ""
    if media_library and policy.api_key is None:  # Every local user can connect to a loopback port.
        policy = replace(policy, library_key=secrets.token_hex(16))
        fragment = f"/#key={policy.library_key}"
    with (
        bind_socket(host, port, loopback_only=policy.api_key is None) as listener,
        suppress(KeyboardInterrupt),
        _interrupt_on_signals(),
        tempfile.TemporaryDirectory(prefix=make_temporary_prefix()) as upload_directory,
    ):
        print("Loading the models.", file=sys.stderr)
        assistant.models.preload()
        store = MediaStore(Path(upload_directory), limits)
        app = create_app(assistant, job_queue, store, media_library, policy)
        with run_http_server(app, listener) as url:
            print(f"Harken is at {url}{fragment} (Ctrl-C stops it).", file=sys.stderr)
            job_queue.process_jobs()


def bind_socket(host: str, port: int, *, loopback_only: bool) -> socket.socket:
    """Return a bound socket that is not yet listening. Raise HarkenError if binding fails."""
    if not 0 <= port <= 65535:
        raise UsageError(f"--port {port} is out of range. Pass 1 to 65535, or 0 for any free port.")
    try:
        # `min` prefers IPv4. asyncio sets TCP_NODELAY only if the socket has an explicit protocol.
        family, socket_type, protocol, _, address = min(
            socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
        )
        if loopback_only and not ip_address(address[0]).is_loopback:
            raise UsageError(
                f"Other machines could reach {host}, so it needs an API key. "
                "Set HARKEN_API_KEY or --api-key, or omit --host."
            )
        with ExitStack() as on_failure:
            listener = on_failure.enter_context(socket.socket(family, socket_type, protocol))
            # On Windows this option would let two servers bind the same port.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
            listener.bind(address)
            on_failure.pop_all()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise HarkenError(
            f"Cannot listen on {host!r}, port {port}: {cause}. Choose another --host or --port."
        ) from error
    return listener


@contextmanager
def run_http_server(app: FastAPI, listener: socket.socket) -> Iterator[str]:
    """Yield the base URL, while uvicorn serves `app` on a background thread."""
    config = uvicorn.Config(
        app, ws="none", log_config=None, log_level="warning", timeout_graceful_shutdown=1
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
    host, port = listener.getsockname()[:2]
    listener.listen(config.backlog)
    thread.start()
    try:
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        # Otherwise each request that is aborted would print a traceback.
        logging.getLogger("uvicorn.error").setLevel(logging.CRITICAL)
        server.should_exit = True
        thread.join()


@contextmanager
def _interrupt_on_signals() -> Iterator[None]:
    """Raise KeyboardInterrupt on a stop signal, so that the uploads are deleted."""
    with ExitStack() as exit_stack:
        if threading.current_thread() is threading.main_thread():
            for number in signal.Signals:
                # A signal that is ignored, as under nohup, stays ignored.
                if number.name in _STOP_SIGNAL_NAMES and signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, signal.default_int_handler)
                    exit_stack.callback(signal.signal, number, signal.SIG_DFL)
        yield

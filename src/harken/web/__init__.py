"""The HTTP API and the web page."""

from harken.web.server import serve

__all__ = ["serve"]

"""The Model Context Protocol server, through which an assistant searches and inspects a library."""

from harken.mcp.server import serve_mcp

__all__ = ["serve_mcp"]

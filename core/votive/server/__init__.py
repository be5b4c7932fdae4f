"""The HTTP server of `votive serve` and the MCP server of `votive mcp`."""

"""The wire formats. A dialect reads requests into items, applies edits to the client's JSON, and joins replies."""

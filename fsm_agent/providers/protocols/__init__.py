"""The wire formats, with no I/O: messages to bytes, and bytes to chunks."""

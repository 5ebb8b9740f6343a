"""The loop, its asyncio host, hooks and the journal. Nothing here decides what a run does next."""

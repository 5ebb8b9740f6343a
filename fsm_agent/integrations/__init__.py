"""Layers on the one loop, each behind its own extra."""

"""Recorded runs: reading them, and replaying them through the machine."""

"""Verifies a user's rules, phases and policies together, for every model. See docs/reviewing.md."""

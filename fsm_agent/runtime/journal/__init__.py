"""The record of a run's steps: its format, where it is stored, and resuming from it."""

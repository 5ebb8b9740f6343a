"""The engine of rules, memories and phases. It does no I/O, and the core sees only verdicts."""

"""An agent loop as an explicit, verifiable finite-state machine."""

"""OpenTelemetry's GenAI spans: their encodings, their place in a trace, and their messages."""

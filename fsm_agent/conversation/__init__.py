"""Messages, what the model sees of them, repeat detection and compaction."""

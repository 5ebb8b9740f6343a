"""Reading and linting of a spec."""

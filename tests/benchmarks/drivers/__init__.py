"""One module for each loop that is measured. Each runs in its own environment.

A module has `Driver(url, model, tools)`, whose `async run(on_text)` streams one whole run.
"""

KEY = "dummy"
MAX_TURNS = 1000

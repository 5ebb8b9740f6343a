"""Wraps HTML in a page whose security policy lets it load nothing and run only its script."""

import base64
import hashlib
import html
import json
from pathlib import Path

from fsm_agent.support.text import printable


def escape(text: object) -> str:
    """Make anything safe as an element's text, or inside a quoted attribute."""
    return html.escape(printable(str(text)))


def data_block(identity: str, data: object) -> str:
    """JSON for a script to read: `JSON.parse(document.getElementById(identity).textContent)`."""
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return f'<script type="application/json" id="{escape(identity)}">{text}</script>'


def page(title: str, body: str, *, css: str = "", script: str = "") -> str:
    """A whole page. `body`, `css` and `script` are trusted: escape what goes into them.

    The policy also blocks `style` and `on...` attributes. A script may set `element.style`.
    """
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8") + css
    scripts = _digest(script) if script else "'none'"
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; "
        f"script-src {scripts}; "
        "base-uri 'none'; form-action 'none'"
    )
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(title)}</title>\n<style>{style}</style>\n</head>\n<body>\n{body}\n"
        + (f"<script>{script}</script>\n" if script else "")
        + "</body>\n</html>\n"
    )


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

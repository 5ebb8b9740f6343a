"""Draws a spec as Mermaid, DOT, SVG or a page for review."""

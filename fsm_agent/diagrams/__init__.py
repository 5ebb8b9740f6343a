"""Pictures of a spec: Mermaid, DOT, SVG and a review page."""

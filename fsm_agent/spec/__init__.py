"""A spec as data, and its reader."""

"""Keeps users' text from steering a terminal."""

import re

# The control characters but the newline, those that reorder text or break its lines, and halves of a surrogate pair.
STEERING = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """With each such character as an escape, of the kind that JSON and YAML read."""
    return STEERING.sub(lambda found: f"\\u{ord(found[0]):04x}", text)

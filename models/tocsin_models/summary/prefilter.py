"""A fast test of whether any of many word patterns can match a sentence."""

import re
from collections.abc import Iterable


def remove_word_boundaries(pattern: re.Pattern[str]) -> str:
    """Return the alternation of a whole-word pattern, in the form that `Prefilter` takes."""
    match = re.fullmatch(r"\(\?<!\\w\)\(\?:(.*)\)\(\?!\\w\)", pattern.pattern, re.DOTALL)
    return re.sub(r"(?<![\[\\])\^", "", match[1] if match else pattern.pattern)


class Prefilter:
    """`re` skips ahead to a leading character class, and rejects a branch by its first literal.

    A leading word boundary or a capturing group prevents both, so this is faster than a pattern that has them.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        """Each of `patterns` is an alternation that starts at a word and has no `^`."""
        self._pattern = re.compile(rf"\W(?=\w)(?:{'|'.join(patterns)})(?!\w)")

    def has_match(self, text: str) -> bool:
        return self._pattern.search(f" {text}") is not None

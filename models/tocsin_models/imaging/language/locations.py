"""The anatomical location that a phrase names. Sides are the patient's, so "left" is on the image's right."""

import re
from typing import NamedTuple

_SIDES = {"left": "left lt lul lll lingula lingular", "right": "right rt rul rml rll"}
_ZONES = {
    "upper": "upper apex apical apices biapical superior top lul rul",
    "mid": "mid middle midlung perihilar lingula lingular rml",
    "lower": "lower base bases basal basilar bibasal bibasilar inferior bottom costophrenic lll rll",
}
_SIDE_BY_WORD = {word: side for side, words in _SIDES.items() for word in words.split()}
_ZONE_BY_WORD = {word: zone for zone, words in _ZONES.items() for word in words.split()}
_ANATOMY_WORDS = frozenset(("lung", "lungs", "chest", "lobe", "zone", "field", "side", "sided", "hemithorax", "angle"))
_STOP_WORDS = frozenset(("a", "an", "the", "of", "in", "at", "on", "is", "are"))
_X_RANGES = {"left": (0.54, 0.94), "right": (0.06, 0.46), None: (0.06, 0.94)}
_Y_RANGES = {"upper": (0.06, 0.38), "mid": (0.33, 0.6), "lower": (0.54, 0.92), None: (0.06, 0.92)}


class Area(NamedTuple):
    """A rectangle, in fractions of the image's width and height."""

    left: float
    top: float
    right: float
    bottom: float

    def contains_point(self, x: float, y: float) -> bool:
        return self.left <= x <= self.right and self.top <= y <= self.bottom


class Box(NamedTuple):
    phrase: str
    area: Area


class Location(NamedTuple):
    side: str | None = None
    zone: str | None = None

    @property
    def area(self) -> Area:
        """The location's area on a centred image."""
        (left, right), (top, bottom) = _X_RANGES[self.side], _Y_RANGES[self.zone]
        return Area(left, top, right, bottom)

    @classmethod
    def from_area(cls, box: Area) -> "Location":
        x, y = (box.left + box.right) / 2, (box.top + box.bottom) / 2
        side = "left" if x > 0.55 else "right" if x < 0.45 else None
        is_tall = box.bottom - box.top > 0.45
        return cls(side, None if is_tall else "upper" if y < 0.38 else "lower" if y > 0.54 else "mid")


NO_LOCATION = Location()


def _get_single_value(values: set[str]) -> str | None:
    return next(iter(values)) if len(values) == 1 else None


def parse_term_and_location(phrase: str) -> tuple[frozenset[str], Location]:
    """Split `phrase` into the singular words that name the finding, and the location that the other words name."""
    words = set(re.findall(r"\w+", phrase.lower())) - _STOP_WORDS
    side, zone = (
        _get_single_value({table[word] for word in words & table.keys()}) for table in (_SIDE_BY_WORD, _ZONE_BY_WORD)
    )
    term = words - _SIDE_BY_WORD.keys() - _ZONE_BY_WORD.keys()
    singular = (
        re.sub(r"(?<=[^aeiosu])s$|(?<=[^io]e)s$", "", re.sub("ies$", "y", word))
        for word in term - _ANATOMY_WORDS or term
    )
    return frozenset(singular), Location(side, zone)

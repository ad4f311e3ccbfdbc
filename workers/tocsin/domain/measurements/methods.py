"""Ranks the methods of a measurement, for the choice among simultaneous values."""

import re
from collections.abc import Iterable

SKIN = "skin"
SATURATION = "saturation"
"""The method of LOINC 2708-6, which senders use for both pulse oximetry and blood gas analysis."""
PLEURAL = "pleural"
INVASIVE = "invasive"
"""The method of a code whose answer "yes" means invasive ventilation."""
AMOUNT = "amount"
"""The method of a flow or volume that shows, if it is above zero, that a treatment is running."""
PRESSURES = ("systolic_bp", "mean_bp", "diastolic_bp")

# A method that is unspecified, or not listed for the measurement, has rank 0.
_RANKS: dict[str, dict[str, int]] = {
    "heart_rate": {"ecg": 1, "oximeter": -2, "cuff": -3, "arterial": -1, "pulse": -1},
    "respiratory_rate": {"airway": 1, "impedance": -1, "oximeter": -2},
    "spo2": {"postductal": -1},
    "temperature": {SKIN: -1, "core": 1},
    **{name: {"cuff": -1, "arterial": 1} for name in PRESSURES},
    "fio2": {"setting": -1},
    "chest_tube_output": {"mediastinal": 1, PLEURAL: 0},
    **{name: {"estimated": -1} for name in ("weight", "height")},
    **{name: {"venous": -2, "capillary": -1, "arterial": 1} for name in ("ph", "paco2", "base_excess")},
    **{name: {"derived": -1} for name in ("bicarbonate", "calcium", "ionized_calcium")},
    "glucose": {"capillary": -1},
}
_METHOD_PATTERNS = {
    method: re.compile(rf"(?<![a-z])(?:{pattern})", re.I)
    for method, pattern in {
        "ecg": "e[ck]g|electrocardio",
        "oximeter": "sp[o0]2|pleth|oximet|pulse ox",
        "cuff": r"ni?bp|cuff|non.?inv|oscillo|manual",
        "arterial": r"[ai]bp|art(?:er|[sdm]?\b)|invasive|a.line",
        "pulse": r"pulse|pr\b",
        "airway": "awrr|vent|airway|(?:et)?co2|capno",
        "impedance": "imped",
        "mediastinal": "mediast",
        PLEURAL: "pleura|pigtail|thoracentesis",
        "postductal": "post.?duct",
        SKIN: "t?skin|toe|finger|surface|periph",
        "core": "t?(?:core|rect|o?esoph|naso|vesic|blood)|bladder|foley|pulmonary arter",
    }.items()
}


def detect_method(name: str, descriptions: Iterable[str]) -> str:
    """Return the first method of the measurement `name` that `descriptions` mention, or an empty string."""
    text = " ".join(descriptions)
    methods = (method for method in _RANKS.get(name, ()) if method in _METHOD_PATTERNS)
    return next((method for method in methods if _METHOD_PATTERNS[method].search(text)), "")


def get_rank(name: str, method: str) -> int:
    """Of simultaneous values of the measurement `name`, the one with the highest rank is preferred."""
    return _RANKS.get(name, {}).get(method, 0)

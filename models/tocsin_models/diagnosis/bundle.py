"""The data that ships with Tocsin and underlies every index. `tocsin.tools.literature.bundle` writes it."""

import csv
import hashlib
import lzma
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

BUNDLE_DIRECTORY = Path(__file__).with_name("bundled")
DISEASES_PATH = BUNDLE_DIRECTORY / "orphanet.json.xz"
DESCRIPTIONS_PATH = BUNDLE_DIRECTORY / "medquad.parquet"
WORD_COUNTS_PATH = BUNDLE_DIRECTORY / "word_counts.json.xz"
_PRESENTATIONS_PATH = BUNDLE_DIRECTORY / "presentations.tsv"


class WordCounts(Struct):
    """Document frequencies in a sample of case reports, where "admitted" is common, unlike in descriptions."""

    report_count: int
    counts: dict[str, int]


class Presentation(NamedTuple):
    """Model-written keywords for a disease's typical presentation, which HPO lacks for most acquired diseases."""

    id: str
    name: str
    findings: str
    exposures: str


def read_compressed_json[Value](path: Path, value_type: type[Value]) -> Value:
    return msgspec.json.decode(lzma.decompress(path.read_bytes()), type=value_type)


@cache
def read_word_counts() -> WordCounts:
    return read_compressed_json(WORD_COUNTS_PATH, WordCounts)


@cache
def read_presentations() -> list[Presentation]:
    with _PRESENTATIONS_PATH.open(encoding="utf-8", newline="") as lines:
        return [Presentation(**row) for row in csv.DictReader(lines, delimiter="\t")]


@cache
def compute_bundle_digest() -> str:
    paths = DISEASES_PATH, DESCRIPTIONS_PATH, WORD_COUNTS_PATH, _PRESENTATIONS_PATH
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]

"""Reads diseases and publications from a file, with the reader that its suffix selects."""

import gzip
import hashlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, iterparse

import pyarrow as pa
import pyarrow.parquet as pq

from tocsin.common.csv_reader import read_rows
from tocsin.common.errors import SetupError
from tocsin.tools.literature import articles, orphanet
from tocsin_models.diagnosis.catalogue import Disease
from tocsin_models.diagnosis.mining import Publication

Entries = Iterator[Disease | Publication]

_TABLE_COLUMNS = (
    *("text", "id", "doc_id", "pmid", "url", "title", "summary", "diagnosis", "disease", "synonyms"),
    *("orpha_id", "name", "type", "definition", "omim", "phenotypes", "onset"),
)
_PARSERS_BY_TAG: dict[str, Callable[[Element], Entries]] = {
    "PubmedArticle": articles.parse_pubmed_article,
    "DeleteCitation": articles.parse_deletions,
    "article": articles.parse_pmc_article,
    "Disorder": orphanet.parse_orphadata_disorder,
}


def _read_xml(path: Path) -> Entries:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        for _, element in iterparse(file):
            if reader := _PARSERS_BY_TAG.get(element.tag):
                yield from reader(element)
                element.clear()


def _parse_row(row: dict[str, Any]) -> Entries:
    if {"orpha_id", "name"} <= row.keys():
        if row["orpha_id"] or row["name"]:
            yield orphanet.parse_disease_row(row)
    elif "text" not in row:
        raise ValueError("a table needs the column text, or else orpha_id and name")
    elif text := (row["text"] or "").strip():
        key = (
            row.get("id") or row.get("doc_id") or (row.get("pmid") and f"PMID:{str(row['pmid']).removeprefix('PMID:')}")
        )
        key = row.get("url") or key or ""
        headline = "\n".join(filter(None, (row.get("disease"), row.get("title"), row.get("summary"))))
        disease_names = [
            *filter(None, (row.get("disease"), row.get("diagnosis"))),
            *orphanet.split_list_cell(row.get("synonyms")),
        ]
        # One URL may have several rows, so the key includes a hash of the text.
        if not key or "section" in row:
            key = f"{key}#{hashlib.sha256(text.encode()).hexdigest()[:12]}"
        yield Publication(str(key), headline, text, disease_names, is_description=bool(row.get("disease")))


def _read_parquet(path: Path) -> Entries:
    for batch in pq.ParquetFile(path).iter_batches(2000):
        for row in batch.to_pylist():
            yield from _parse_row(row)


def _read_csv(path: Path) -> Entries:
    for line, row in read_rows(path, "the table", ["text"], ["orpha_id", "name"]):
        try:
            row.check_encoding(*_TABLE_COLUMNS)
            # Concatenated files repeat their header.
            if row.get("text", "").lower() != "text" and row.get("name", "").lower() != "name":
                yield from _parse_row({"text": ""} | row)
        except ValueError as error:
            raise SetupError(f"{path}, line {line}: {error}") from None


def _read_json(path: Path) -> Entries:
    try:
        yield from orphanet.parse_json_document(json.loads(path.read_bytes()))
    except (KeyError, TypeError, AttributeError):
        raise ValueError("it is not an ORPHApacket or Orphadata's product 1") from None


_READERS_BY_SUFFIX = {
    **dict.fromkeys((".xml", ".nxml", ".gz"), _read_xml),
    **dict.fromkeys((".csv", ".tsv"), _read_csv),
    ".parquet": _read_parquet,
    ".json": _read_json,
}


def read_entries(path: Path) -> Entries:
    if (reader := _READERS_BY_SUFFIX.get(path.suffix.lower())) is None:
        raise SetupError(f"{path}: the index takes files that end in {', '.join(_READERS_BY_SUFFIX)}")
    try:
        entries = reader(path)
        if (first_entry := next(entries, None)) is None:
            raise ValueError("it holds no article or disease")
        yield first_entry
        yield from entries
    except (ValueError, ParseError, EOFError, gzip.BadGzipFile, pa.ArrowException) as error:
        raise SetupError(f"{path} cannot be indexed: {error}") from None

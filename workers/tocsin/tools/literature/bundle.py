"""Writes the differential's bundled data: `python -m tocsin.tools.literature.bundle TABLE_DIRECTORY`.

Only sources whose licence asks for no more than attribution are read.
"""

import lzma
import sys
from collections import Counter
from pathlib import Path

import msgspec
import pyarrow.parquet as pq

from tocsin.tools.literature.files import read_entries
from tocsin_models.diagnosis import bundle
from tocsin_models.diagnosis.catalogue import Catalogue, Disease
from tocsin_models.diagnosis.index_writer import encode_segment
from tocsin_models.diagnosis.mining import Publication
from tocsin_models.notes.tokenizer import TOKEN

_CLINICAL_SECTIONS = {"information", "symptoms", "causes", "exams and tests"}
_MIN_REPORT_COUNT = 2
_COMPRESSION_LEVEL = 19


def _write_compressed_json(path: Path, value: object) -> None:
    path.write_bytes(lzma.compress(msgspec.json.encode(value)))


def _select_descriptions(table: Path, catalogue: Catalogue) -> list[Publication]:
    """Omit MedQuAD's sections on genes and prevalence, and its copies of old HPO annotations."""
    texts = {
        row["text"].strip()
        for row in pq.read_table(table).to_pylist()
        if row["section"] in _CLINICAL_SECTIONS and "Human Phenotype Ontology" not in row["text"]
    }
    return [
        entry
        for entry in read_entries(table)
        if isinstance(entry, Publication) and entry.text in texts and catalogue.find_disease(entry.about) is not None
    ]


def _count_words(table_directory: Path) -> bundle.WordCounts:
    """Count words in MultiClinSum's gold reports, except those from which an evaluation query was made."""
    query_ids = set(pq.read_table(table_directory / "dx_queries.parquet")["publication"].to_pylist())
    reports = [
        row["text"]
        for row in pq.read_table(table_directory / "case_summaries.parquet").to_pylist()
        if row["subset"] == "gold" and row["doc_id"] not in query_ids
    ]
    counts = Counter(word for text in reports for word in set(TOKEN.findall(text.lower())) if word.isalnum())
    return bundle.WordCounts(
        len(reports), {word: count for word, count in sorted(counts.items()) if count >= _MIN_REPORT_COUNT}
    )


def write_bundle(table_directory: Path) -> None:
    _write_compressed_json(bundle.WORD_COUNTS_PATH, _count_words(table_directory))
    entries = read_entries(table_directory / "orphanet.parquet")
    diseases = {entry.id: entry for entry in entries if isinstance(entry, Disease)}
    _write_compressed_json(bundle.DISEASES_PATH, diseases)
    descriptions = _select_descriptions(table_directory / "disease_texts.parquet", Catalogue(diseases))
    bundle.DESCRIPTIONS_PATH.write_bytes(encode_segment(descriptions, _COMPRESSION_LEVEL))


if __name__ == "__main__":
    write_bundle(Path(sys.argv[1]))

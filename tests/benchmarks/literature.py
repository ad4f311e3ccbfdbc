"""The literature index at 1x and 40x the public corpus, and diagnosis and summary latency on long records."""

import json
import random
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import bm25s
import pyarrow as pa
import pyarrow.parquet as pq

from deploy.local.stack import Stack
from tests.benchmarks.rows import (
    DATA_DIRECTORY,
    Row,
    compare_throughput,
    compare_with_limit,
    measure_median_ms,
    run_tocsin,
)
from tocsin.adapters.inference.local import LocalInference
from tocsin.adapters.inference.notes import request_diagnosis, request_summary
from tocsin.config.summary import BOOSTED_WEIGHT
from tocsin_models.common.config import ModelSources
from tocsin_schemas.records import DiagnosisRequest, Note, SummaryRequest

_CORPUS_COPY_COUNT = 40
_TEXT_DIRECTORY = DATA_DIRECTORY / "text"


def _read_column(table: str, name: str) -> list[str]:
    return list(filter(None, pq.read_table(_TEXT_DIRECTORY / f"{table}.parquet")[name].to_pylist()))


def _measure_record_latency(name: str, process_record: Callable[[list[Note]], object]) -> Iterator[Row]:
    """Unrelated notes are the worst case, because they have no duplicate sentences."""
    texts, rng = _read_column("mtsamples", "text"), random.Random(0)
    for note_count in (60, 600):
        records = [
            [Note(name=str(note_index), text=text) for note_index, text in enumerate(rng.sample(texts, note_count))]
            for _ in range(3)
        ]
        yield compare_with_limit(
            f"{name} of {note_count} notes, ms", measure_median_ms(process_record, records), note_count / 60 * 1000
        )


def _measure_bm25_ms(queries: list[str]) -> float:
    tokenize, index = partial(bm25s.tokenize, stopwords="en", show_progress=False), bm25s.BM25()
    index.index(
        tokenize(_read_column("case_reports", "text") + _read_column("disease_texts", "text")), show_progress=False
    )
    return measure_median_ms(lambda query: index.retrieve(tokenize(query), k=10, show_progress=False), queries)


def _measure_index(index_directory: Path, tables: list[Path]) -> Iterator[Row]:
    queries, run_command = (
        _read_column("dx_queries", "presentation")[-40:],
        partial(run_tocsin, extra_environment={"TOCSIN_LITERATURE": str(index_directory)}),
    )
    build_result = run_command(["index", "add", *tables, "--json"])
    label = f"index of {json.loads(build_result.stdout)['publications']:,}"
    (addition_path := index_directory.with_suffix(".csv")).write_text("id,text\nnew,A case of sarcoidosis.\n")
    (note_path := index_directory.with_suffix(".txt")).write_text(queries[0], encoding="utf-8")
    for name, result in {
        "build": build_result,
        "add one": run_command(["index", "add", addition_path]),
        "diagnose": run_command(["diagnose", note_path]),
    }.items():
        yield from result.build_rows(f"{label}: {name}")
    yield Row(f"{label}: on disk, MB", sum(path.stat().st_size for path in index_directory.rglob("*")) / 2**20)
    inference = LocalInference(ModelSources(literature=index_directory))

    def search_index(notes: list[Note]) -> object:
        return request_diagnosis(inference, DiagnosisRequest(notes=notes))

    query_ms = measure_median_ms(search_index, [[Note(name="", text=text)] for text in queries])
    yield Row(f"{label}: differential of one note, ms", query_ms)
    yield from _measure_record_latency(f"{label}: differential", search_index)
    if len(tables) == 3:
        yield compare_throughput(
            "diagnosis, queries/s, against bm25s alone", 1000 / query_ms, 1000 / _measure_bm25_ms(queries)
        )


def run_benchmark(stack: Stack) -> Iterator[Row]:
    """The large corpus is 40 copies of the case reports, with distinct IDs."""
    inference = LocalInference(ModelSources())
    yield from _measure_record_latency(
        "summary",
        lambda notes: request_summary(inference, SummaryRequest(notes=notes, weights={"cardiology": BOOSTED_WEIGHT})),
    )
    tables = [_TEXT_DIRECTORY / f"{name}.parquet" for name in ("orphanet", "disease_texts", "case_reports")]
    yield from _measure_index(stack.root_directory / "small", tables)
    reports = pq.read_table(tables[-1])
    for copy_index in range(1, _CORPUS_COPY_COUNT):
        ids = pa.array([f"{key}-{copy_index}" for key in reports["doc_id"].to_pylist()])
        tables.append(stack.root_directory / f"copy-{copy_index}.parquet")
        pq.write_table(reports.drop_columns("doc_id").append_column("doc_id", ids), tables[-1])
    yield from _measure_index(stack.root_directory / "large", tables)

import hashlib
from pathlib import Path

import zstandard
from hypothesis import example, given
from hypothesis import strategies as st
from sqlalchemy import func, select

from tests.support import hl7
from tocsin.store import compression, tables
from tocsin.store.compression import MAX_COMPRESSED_BYTES, compress_values, decompress_values
from tocsin.store.quarantine import load_quarantined

(FRAME,) = compress_values([b"MSH|" * 9], "inputs")


@given(st.lists(st.none() | st.binary(max_size=300) | st.binary().map(zstandard.FRAME_HEADER.__add__)))
@example([FRAME, zstandard.compress(b"MSH|"), b"x" * MAX_COMPRESSED_BYTES, FRAME + b"x" * MAX_COMPRESSED_BYTES])
def test_any_value_is_returned_as_it_was_stored(values):
    assert decompress_values(compress_values(values, "inputs"), "inputs") == values


def test_an_uncompressed_or_damaged_value_is_returned_unchanged_beside_the_others():
    values = [b"MSH|", zstandard.compress(b"MSH|"), FRAME[:-2]]
    assert decompress_values([*values, FRAME], "inputs") == [*values, b"MSH|" * 9]


def test_the_dictionaries_of_stored_rows_are_unchanged():
    paths = sorted(Path(compression.__file__).with_name("dictionaries").iterdir())
    assert hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()[:16] == "23f8a2e524d308db"


def test_rows_are_stored_compressed_and_quarantine_shows_the_original(create_harness, database_url):
    invalid_payloads = [b"not a message." * count for count in (20, 3000, 9000)]
    harness = create_harness(database_url).send_inputs(hl7.build_results(0, **hl7.NORMAL_VITALS), *invalid_payloads)
    with harness.database.read() as transaction:
        query = select(func.length(tables.facts.c.body), tables.facts.c.body).where(tables.facts.c.kind == "results")
        ((stored_size, body),) = transaction.fetch_rows(query)
        rows = load_quarantined(transaction, 10, 100)
    assert body.startswith(b"{") and stored_size < len(body) / 2
    assert [(row.size, row.prefix) for row in reversed(rows)] == [(len(item), item[:100]) for item in invalid_payloads]

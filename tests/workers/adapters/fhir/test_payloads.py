"""Packaging, encodings and malformed input. A failure stays with its resource."""

import gzip
import json
from contextlib import closing
from functools import reduce

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import delete, func, select

from tests.support import fhir, fhir_stay, hl7
from tocsin.adapters.fhir.index import ResourceIndex
from tocsin.common.clock import FileArrivalTime
from tocsin.common.errors import UnavailableError
from tocsin.common.files import find_files
from tocsin.config.senders import SenderRegistry
from tocsin.config.settings import Settings
from tocsin.pipeline.intake import writer
from tocsin.pipeline.intake.fhir import read_fhir_files
from tocsin.pipeline.intake.files import read_inputs
from tocsin.store import tables

PATIENT, RESULT = fhir.build_patient(name=[{"family": "Müller"}]), fhir.build_observation("potassium", 6.9)
BUNDLE = fhir.build_bundle(PATIENT, RESULT)
PRETTY_TEXT, NDJSON = json.dumps(BUNDLE, indent=2, ensure_ascii=False), fhir.encode(PATIENT, RESULT)


def count_rows(harness, table):
    with harness.database.read() as transaction:
        return transaction.fetch_column(select(func.count()).select_from(table))[0]


@pytest.mark.parametrize(
    "content",
    [
        *(PRETTY_TEXT.replace("\n", "\r\n").encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be")),
        b"\xef\xbb\xbf" + NDJSON.replace(b"\n", b"\r\n\r\n") + b"\r\n",
        NDJSON.replace(b"\n", b"\r"),
        NDJSON.replace(b"final", b"FINAL ").replace(b"female", b"Female"),
        gzip.compress(NDJSON, mtime=0),
        json.dumps([PATIENT, RESULT]).encode(),
        fhir.encode(PATIENT, RESULT | {"issued": None, "note": [None], "valueInteger": float("nan")}),
        fhir.encode(fhir.build_bundle(PATIENT | {"address": [{"text": "\ud800\0"}]}, RESULT)),
        fhir.encode(fhir.build_bundle({"resource": BUNDLE}, bundle_type="batch-response")),
        *(
            fhir.encode(fhir.build_bundle(RESULT, PATIENT, bundle_type=bundle_type))
            for bundle_type in ("document", "transaction", "transaction-response", "batch", "history", "searchset")
        ),
    ],
    ids=lambda content: str(len(content)),
)
def test_packaging_does_not_change_the_facts(read_facts, content):
    facts = read_facts(content)
    assert facts == read_facts(BUNDLE) and facts[0].person.name == "Müller"


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (PRETTY_TEXT[:300].encode(), "invalid JSON"),
        (json.dumps(PATIENT, ensure_ascii=False).encode("cp1252"), "save it as UTF-8"),
        (b'<?xml version="1.0"?>\n<Observation xmlns="http://hl7.org/fhir"/>', "not JSON"),
        (b'{"id": "1"}', "no valid resourceType"),
        (b'{"a":' * 100_000, "nested too deeply"),
        (fhir.encode(RESULT | {"status": 5}), "$.status"),
        (fhir.encode(RESULT | {"id": "x" * 501}), "$.id"),
        (fhir.encode(RESULT | {"modifierExtension": [{"url": "https://hospital.test/not"}]}), "modifierExtension"),
        (fhir.encode(fhir.build_deletion("Observation?code=2823-3")), "Type/id"),
        (fhir.encode(reduce(lambda inner, _: fhir.build_bundle({"resource": inner}), range(9), BUNDLE)), "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_payload_is_quarantined_with_the_cause(read_files, content, reason):
    (parsed,) = read_files(content)
    assert parsed.outcome == "quarantined" and reason in parsed.reason and "ller" not in parsed.reason


def test_bad_entries_and_lines_do_not_affect_the_others(harness, consume_records):
    bundle = fhir.build_bundle(PATIENT, RESULT | {"id": "bad", "code": "K"}, fhir.build_resource("Claim", "1"), RESULT)
    lines = b'{"resourceType": "Obs\n' + fhir.encode(fhir.build_observation("sodium", 140))
    consume_records(harness, bundle, lines, hl7.build_results(5, glucose=100))
    assert harness.get_latest_values() == {"potassium": 6.9, "sodium": 140, "glucose": 100}
    with harness.database.read() as transaction:
        rows = transaction.fetch_rows(select(tables.inputs.c.origin, tables.inputs.c.outcome))
    assert {origin.partition("#")[2]: outcome for origin, outcome in rows if outcome != "used"} == {
        "0.1": "quarantined",
        "0.2": "ignored",
        "0": "quarantined",
    }


def test_stray_files_do_not_split_an_export(tmp_path):
    contents = {
        "Encounter.ndjson": fhir.encode(fhir.build_encounter("finished", end=60)),
        "Goal.ndjson": b"",
        "LICENSE.txt": b"Some text",
        "Observation.ndjson": fhir.encode(RESULT),
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    inputs = list(read_inputs(find_files([tmp_path]), SenderRegistry(Settings())))
    assert [getattr(fact, "movement", "results") for item in inputs for fact in item.facts] == [
        "admit",
        "results",
        "discharge",
    ]
    assert [item.origin.location for item in inputs if item.outcome != "used"] == [f"{tmp_path}/LICENSE.txt#0"]


def test_redelivered_records_are_not_counted_again(harness, consume_records):
    consume_records(harness, *(documents[0] for documents in fhir_stay.build_packagings()["messages"]))
    input_count, event_count = count_rows(harness, tables.inputs), len(harness.events)
    with harness.database.write() as transaction:
        for table in (tables.bus_offsets, tables.marks):
            transaction.execute(delete(table))
    consume_records(harness)
    assert (count_rows(harness, tables.inputs), len(harness.events)) == (input_count, event_count)


def test_outage_while_storing_loses_no_version(harness, consume_records, monkeypatch):
    def fail_write(*_):
        raise UnavailableError("the database is down")

    versions = [fhir.build_encounter(meta=fhir.build_meta(1, 0)), fhir.build_encounter("finished", end=60)]
    with monkeypatch.context() as patch, pytest.raises(UnavailableError):
        patch.setattr(writer, "add_facts", fail_write)
        consume_records(harness, PATIENT, *versions)
    encounter = consume_records(harness).patients["GH/1"]["encounter"]
    assert (encounter["status"], encounter["location"]) == ("discharged", "ICU^4^B")


def test_retention_removes_indexed_results_with_messages_and_patients_with_their_state(create_harness):
    harness = create_harness(retention={"messages_days": 1, "state_days": 7}, **fhir.SETTINGS)
    harness.send_inputs(fhir.encode(PATIENT, fhir.build_observation("sodium", 140)))
    row_counts = [count_rows(harness, tables.fhir_resources)]
    for days in (2, 8):
        harness.advance_to(days * 24 * 60).purge_expired_data()
        row_counts.append(count_rows(harness, tables.fhir_resources))
    assert row_counts == [3, 2, 0]


def list_paths(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [path, *(item for key, child in children for item in list_paths(child, (*path, key)))]


FUZZED_BUNDLE = fhir.build_message(
    200,
    fhir.build_patient(deceasedDateTime="2026-05-05", link=[{"other": {"reference": "Patient/2"}, "type": "replaces"}]),
    fhir.build_encounter("finished", end=100, locations=[(0, "A"), (50, "B")]),
    fhir.build_pressure_panel(80, 40, meta=fhir.build_meta(1, 5)),
    fhir.build_pressure_panel(90, 50, status="amended"),
    fhir.build_note("Text"),
    fhir.build_report("Text", contained=[RESULT], result=[{"reference": "#potassium-0"}]),
)
REPLACEMENTS = [None, "", "#", "x" * 600, "\0", -1, 1e308, True, [], {}, "9999-12-31", "Patient/p1", "cancelled"]


@settings(max_examples=300)
@given(st.lists(st.tuples(st.sampled_from(list_paths(FUZZED_BUNDLE)[1:]), st.sampled_from(REPLACEMENTS)), max_size=3))
def test_any_changed_element_gives_an_outcome_and_no_internal_error(tmp_path_factory, changes):
    bundle = json.loads(json.dumps(FUZZED_BUNDLE))
    for path, replacement in sorted(changes, key=lambda change: -len(change[0])):
        reduce(lambda value, key: value[key], path[:-1], bundle)[path[-1]] = replacement
    files = [(tmp_path_factory.getbasetemp(), fhir.encode(bundle))]
    with closing(read_fhir_files(files, ResourceIndex(), FileArrivalTime(), SenderRegistry(Settings()))) as inputs:
        reasons = [item.reason or "" for item in inputs]
    assert reasons and not [reason for reason in reasons if "Tocsin failed" in reason]

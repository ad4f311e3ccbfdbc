"""The public samples and the edge cases in ../shared, each checked against its expected result."""

import json
import tomllib
from collections import Counter

import pytest

from tests.support.commands import run_cli_json
from tocsin.store.audit_queries import iterate_audit_entries


@pytest.mark.parametrize("collection", ["public", "reports"])
def test_every_public_message_gives_its_expected_values(shared_data, collection, tmp_path):
    directory = shared_data / "hl7" / collection
    rows = run_cli_json("inspect", directory)
    latin1_path = directory / "ipf" / "iti8-iti8-a40-iso-8859-1.hl7"
    rows += run_cli_json("inspect", latin1_path, env={"TOCSIN_CHARSET": "iso-8859-1"}) if latin1_path.exists() else []
    actual = {(row["file"], row["index"]): row for row in rows}
    expected = [json.loads(line) for line in (directory / "expected.jsonl").read_text().splitlines()]
    for expected_row in expected:
        expected_row["file"] = str(directory / expected_row["file"])
        assert actual[expected_row["file"], expected_row["index"]].items() >= expected_row.items()
    assert sum(file.endswith(".hl7") for file, _ in actual) == len(expected)


def test_every_public_message_has_an_outcome(shared_data, create_harness, backbones):
    harness = create_harness(accept_processing_ids=["P", "T", "D"])
    counts = harness.send_inputs(
        *(path.read_bytes() for path in sorted((shared_data / "hl7").glob("[pr]*/*/*.hl7")))
    ).outcome_counts
    assert sum(counts.values()) == 332 and "pending" not in counts
    assert all("unidentified" in reason or "charset" in reason for reason in harness.quarantine_reasons)


HR, RR, K = "heart_rate", "respiratory_rate", "potassium"
DEFAULT_VALUES = {HR: 118, RR: 26}
# The expected latest values by file and patient. OTHER_OUTCOMES has the outcomes other than `used`.
VALUES = {
    "line-ends-lf": {"P01": DEFAULT_VALUES},
    "line-ends-crlf-blank": {"P02": DEFAULT_VALUES},
    "utf8-bom": {"P03": DEFAULT_VALUES},
    "lf-inside-text": {"P04": {}},
    "mllp-frames-left-on": {"P05A": {HR: 88}, "P05B": {HR: 131}},
    "mllp-frame-cut-short": {},
    "batch-headers": {"P07A": {HR: 72}, "P07B": {HR: 140}},
    "batch-one-bad": {"P08A": {HR: 72}, "P08B": {HR: 140}},
    "charset-latin1": {"P09": {"creatinine": 2}},
    "charset-undeclared-cp1252": {},
    "charset-utf8-greek-mu": {"P11": {"creatinine": 4}},
    "charset-gb18030-pipe-byte": {"P12": {HR: 97}},
    "charset-utf16": {},
    "custom-delimiters": {"P14": {HR: 104}},
    "v27-truncation-char": {"P15": DEFAULT_VALUES},
    "v21-no-trigger": {"P16": {}},
    "version-2-9": {"P17": DEFAULT_VALUES},
    "escapes": {"P18": {}},
    "unescaped-delimiters-in-text": {"P19": {}},
    "time-offsets": {"P20": {HR: 81}},
    "time-dst": {"P21": {HR: 95}},
    "time-partial": {"P22": {HR: 70, "creatinine": 1.1, RR: 18}},
    "time-late-arrival": {"P23": {HR: 76}},
    "time-in-future": {"P24": {HR: 145}},
    "sn-comparators": {"P25": {"crp": 200, "lactate": 0.5, K: 4.2, "platelets": 90}},
    "nm-not-clean": {"P26": {"crp": 200, "platelets": 45, "lactate": 0.9, RR: 22}},
    "decimal-comma": {"P27": {"temperature": 38.6, "lactate": 4.25}},
    "units-convert": {
        "P28": {"temperature": 39, "creatinine": 3, "pao2": 60, "lactate": 4, "platelets": 45, "crp": 120}
    },
    "units-missing-or-wrong": {"P29": {"temperature": 38.5}},
    "spo2-fraction": {"P30": {"spo2": 88, "fio2": 60}},
    "bp-in-one-field": {"P31": {"systolic_bp": 90, "diastolic_bp": 55}},
    "codes-local-and-alternate": {"P32": {HR: 122}},
    "device-mdc": {"P33": {HR: 126, RR: 28}},
    "result-corrected": {"P34": {K: 4.1}},
    "result-wrong-patient": {"P35": {}},
    "result-deleted": {"P36": {}},
    "result-not-obtained": {"P37": {}},
    "result-prelim-after-final": {"P38": {K: 4.4}},
    "result-status-u": {"P39": {K: 5}},
    "pid3-repeats": {"P40": {HR: 101}, "P40B": {HR: 60}},
    "same-mrn-two-authorities": {"P41": {HR: 62}, "QOTHER/P41": {HR: 148}},
    "authority-oid-leading-zeros": {"00450": {HR: 75}, "450": {HR: 130}},
    "merge-a40": {"P43NEW": {HR: 135, RR: 30}},
    "merge-chain-two-pairs": {"P44C": {HR: 111}, "P44Y": {}},
    "merge-self-and-inverse": {"P45B": {}},
    "change-id-a47": {"P46REAL": {HR: 120}},
    "oru-two-patients": {"P47A": {HR: 64}, "P47B": {HR: 156, "spo2": 84}},
    "oru-bed-only": {},
    "adt-cancels": {"P49": {}},
    "adt-a11-then-a08": {"P50": {}},
    "adt-death": {"P51": {HR: 0}},
    "adt-null-versus-empty": {"P52": {}},
    "report-many-obx": {"P53": {}},
    "report-versions": {"P54": {}},
    "ed-base64": {"P55": {}},
    "mdm-replace-cancel": {"P56": {}},
    "z-and-stray-segments": {"P57": DEFAULT_VALUES},
    "obx-after-spm": {"P58": {"lactate": 5.1}},
    "order-orm-change-cancel": {"P59": {}},
    "order-omi-ipc": {"P60": {}},
    "resend": {"P61": {HR: 142}},
    "reused-control-id": {"P62A": {HR: 74}, "P62B": {HR: 150}},
    "processing-id-training": {},
    "ack-on-the-feed": {},
    "five-encoding-chars-v251": {"P65": DEFAULT_VALUES},
    "doubled-backslash-in-msh2": {"P66": DEFAULT_VALUES},
    "status-in-words": {"P67": {K: 6.8}},
}
OTHER_OUTCOMES = {
    **{name: {"quarantined": 1} for name in ("mllp-frame-cut-short", "batch-one-bad", "oru-bed-only")},
    **{name: {"quarantined": 1} for name in ("charset-undeclared-cp1252", "charset-utf16")},
    **{name: {"ignored": 1} for name in ("processing-id-training", "ack-on-the-feed")},
    "resend": {"duplicate": 2},
}
ALERT_STEPS = {
    **{name: ["raised", "retracted"] for name in ("result-corrected", "result-wrong-patient", "result-deleted")},
    **{name: [] for name in ("time-late-arrival", "result-not-obtained", "result-prelim-after-final", "adt-death")},
    **{name: [] for name in ("report-many-obx", "lf-inside-text", "units-missing-or-wrong", "processing-id-training")},
    **{name: ["raised"] for name in ("resend", "unescaped-delimiters-in-text", "report-versions")},
    "merge-a40": ["raised", "updated", "updated"],
    "mdm-replace-cancel": ["raised", "retracted"] * 2,
}
NOTICES = {
    "batch-one-bad": {"batch_count_mismatch": 1},
    "time-in-future": {"future_time heart_rate": 1},
    "decimal-comma": {"ambiguous_number platelets": 1},
    "codes-local-and-alternate": {"unmapped_code": 2},
    "merge-self-and-inverse": {"merge_into_itself": 1, "merge_reversed": 1},
    "doubled-backslash-in-msh2": {"delimiters_repaired": 1},
}
# Expected values by dotted path into the view of the file's only patient.
DETAILS = {
    "lf-inside-text": {
        "documents.0.text": "No evidence of\npneumothorax.\nETT 4 cm above carina.",
        "documents.0.status": "final",
    },
    "charset-latin1": {"name": "MÜLLERQUIRK, ZOË"},
    "charset-utf8-greek-mu": {"name": "ŁĄKAQUIRK, ÅSA"},
    "charset-gb18030-pipe-byte": {"name": "测试, 億", "born": "1960-01-01", "sex": "F"},
    "v21-no-trigger": {"encounter.location": "ICU^1^A", "encounter.admitted": "2026-03-10T11:00:00+00:00"},
    "escapes": {"documents.0.text": "Line 1\nA&E review\n3^2 | x~y \\T\\ end"},
    "unescaped-delimiters-in-text": {
        "documents.0.text": "Lines & tubes unchanged. Rib 4\\5 fracture ^ new large right pneumothorax."
    },
    "time-offsets": {"observations.heart_rate.time": "2026-03-10T15:30:00+00:00"},
    "time-dst": {
        "observations.heart_rate.time": "2026-11-01T05:30:00+00:00",
        "observations.heart_rate.flags": ("uncertain_time",),
    },
    "time-partial": {
        "born": "1960",
        "observations.creatinine.flags": ("day_precision",),
        "observations.respiratory_rate.flags": ("time_assumed",),
    },
    "sn-comparators": {"observations.crp.comparator": ">", "observations.lactate.comparator": "<"},
    "units-missing-or-wrong": {"observations.temperature.flags": ("unit_inferred",)},
    "device-mdc": {"observations.heart_rate.status": "unverified"},
    "result-prelim-after-final": {"observations.potassium.status": "final"},
    "result-status-u": {"observations.potassium.status": "final"},
    "merge-self-and-inverse": {"aliases": ["QH/P45A"]},
    "adt-cancels": {"encounter.status": "active", "encounter.location": "WARD^2^B"},
    "adt-a11-then-a08": {"encounter.status": "cancelled"},
    "adt-death": {"encounter.status": "died"},
    "adt-null-versus-empty": {
        "born": "1960-01-01",
        "encounter.location": "ICU^1^A",
        "phone": None,
        "encounter.attending": None,
    },
    "report-many-obx": {
        "documents.0.text": "FINDINGS: There is no\npneumothorax.\n\nIMPRESSION:\nSmall left effusion.",
        "documents.0.accession": "ACCP53",
        "documents.0.comments": ("Called to ward at 12:04.",),
    },
    "report-versions": {"documents.0.text": "ADDENDUM: small right apical pneumothorax."},
    "ed-base64": {"documents.0.text": "Right lower lobe consolidation.", "documents.0.attachment_sizes": (60023,)},
    "mdm-replace-cancel": {"documents.0.id": "DOC2", "documents.0.text": "Stable, afebrile."},
    "order-orm-change-cancel": {
        "orders.0.accession": "ACCP59",
        "orders.0.study_uid": "2.999.7.1",
        "orders.0.priority": "stat",
        "orders.0.cancelled": True,
    },
    "order-omi-ipc": {
        "orders.0.accession": "ACCP60",
        "orders.0.study_uid": "2.999.7.2",
        "orders.0.priority": "stat",
        "orders.0.modality": "DX",
    },
    "status-in-words": {"documents.0.status": "preliminary", "observations.potassium.status": "final"},
}


@pytest.fixture
def ingest_quirk(shared_data, create_harness, backbones):
    def ingest_file(name, charset="utf-8"):
        settings = tomllib.loads((shared_data / "hl7" / "site.toml").read_text())
        settings["sources"]["QSRC"]["charset"] = charset
        return create_harness(**settings).send_inputs((shared_data / "hl7" / "quirks" / f"{name}.hl7").read_bytes())

    return ingest_file


def test_every_quirk_file_has_expected_values(shared_data):
    assert {path.stem for path in (shared_data / "hl7" / "quirks").glob("*.hl7")} == VALUES.keys()


@pytest.mark.parametrize("name", VALUES)
def test_quirk_file_gives_expected_results(ingest_quirk, name):
    harness = ingest_quirk(name)
    expected = {patient: pytest.approx(values, rel=0.005) for patient, values in VALUES[name].items()}
    assert {patient.removeprefix("QH/"): harness.get_latest_values(patient) for patient in harness.patients} == expected
    assert {
        outcome: count for outcome, count in harness.outcome_counts.items() if outcome != "used"
    } == OTHER_OUTCOMES.get(name, {})
    if name in ALERT_STEPS:
        assert [step for step, _, condition in harness.get_alert_history() if condition != "sepsis"] == ALERT_STEPS[
            name
        ]
    if name in NOTICES:
        rows = iterate_audit_entries(harness.database, harness.settings, None, None)
        assert sum((Counter(row["detail"].get("notices")) for row in rows), Counter()) == NOTICES[name]
    for path, value in DETAILS.get(name, {}).items():
        (actual,) = harness.patients.values()
        assert len(actual["documents"]) + len(actual["orders"]) <= 1
        for step in path.split("."):
            actual = actual[int(step) if step.isdigit() else step]
        assert actual == value, path


@pytest.mark.parametrize(
    ("name", "charset", "patient", "values"),
    [
        ("charset-undeclared-cp1252", "cp1252", "QH/P10", {"temperature": 39.2}),
        ("charset-utf16", "utf-16", "QH/P13", DEFAULT_VALUES),
    ],
)
def test_charset_error_names_the_setting_that_fixes_it(ingest_quirk, name, charset, patient, values):
    assert "charset" in ingest_quirk(name).quarantine_reasons[0]
    assert ingest_quirk(name, charset).get_latest_values(patient) == values

import csv
import io

import pytest

from tests.support import hl7
from tests.support.commands import run_cli, run_cli_json
from tests.support.parsing import parse_values
from tocsin.common.errors import SetupError
from tocsin.config.code_map import CodeMap

VALID_CSV = """source,code,system,text,maps_to,unit
LAB,0077,L,"Puls, über EKG",heart_rate,
,CR,,Creat,2160-0,umol/L
,LATER,,Not decided,,
"""
MESSAGE = hl7.build_oru(
    hl7.build_segment("OBX", f2="NM", f3="0077^Puls, über EKG^L", f5=88),
    hl7.build_segment("OBX", f2="NM", f3="CR^^ANY", f5=8.84),
    hl7.build_segment("OBX", f2="NM", f3="00077^Fetal^L", f5=150),
)


@pytest.fixture
def write_code_map(tmp_path):
    def write_file(content):
        (tmp_path / "codes.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "codes.csv"

    return write_file


def build_csv(delimiter):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows(csv.reader(io.StringIO(VALID_CSV)))
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        VALID_CSV,
        "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
        VALID_CSV.replace("\n", "\r"),
        VALID_CSV.encode("cp1252"),
        build_csv(";"),
        "sep=;\n" + build_csv(";"),
        build_csv("\t"),
        "Our codes,,,\n,,,\n" + VALID_CSV.replace("\n", ",,\n,,,\n"),
        VALID_CSV.replace("maps_to", " Maps To ").replace("heart_rate", "Heart Rate\u00a0"),
        VALID_CSV.replace("LAB", "Lab."),
        VALID_CSV.replace("0077", "77"),
        VALID_CSV.replace("0077", "'0077"),
    ],
)
def test_excel_export_variants_parse_identically(write_code_map, content):
    assert parse_values(MESSAGE, code_map=write_code_map(content)) == {
        "heart_rate": 88,
        "creatinine": pytest.approx(0.1, rel=0.001),
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (VALID_CSV.replace("2160-0", "Mar-23"), "line 3: a spreadsheet turned the maps_to into Mar-23"),
        (VALID_CSV.replace("CR", "1.23457E+13"), "line 3: a spreadsheet turned the code"),
        (VALID_CSV.replace("heart_rate", "pulse"), "line 2: pulse is not"),
        (VALID_CSV.replace("umol/L", "kg"), "kg is not a unit of creatinine"),
        (VALID_CSV.replace("umol", "µmol").encode("cp1252"), "line 3: the unit is not valid UTF-8"),
        (VALID_CSV + ",CR,,,potassium,\n", "line 5: an earlier line"),
        (VALID_CSV.replace('EKG"', "EKG"), "quotation mark"),
        (VALID_CSV.encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_error_names_the_line_and_the_cause(write_code_map, content, message):
    with pytest.raises(SetupError, match=message):
        CodeMap(write_code_map(content))


def test_row_applies_to_its_source_and_overrides_a_standard_code(write_code_map):
    path = write_code_map(VALID_CSV.replace("LAB", "OTHER") + "LAB,8867-4,LN,,ignore,\n")
    assert list(parse_values(MESSAGE + b"\r" + hl7.build_obx("heart_rate", 150).encode(), code_map=path)) == [
        "creatinine"
    ]


def test_inspect_counts_unmapped_codes_and_drafts_a_usable_code_map(tmp_path):
    formula = hl7.build_segment("OBX", f2="NM", f3="=1+1^@SUM(A1)", f5=1)
    (tmp_path / "day.hl7").write_bytes(b"\r".join((hl7.build_oru(formula), MESSAGE, MESSAGE)))
    draft = tmp_path / "codes.csv"
    rows = run_cli_json("inspect", tmp_path / "day.hl7", "--unmapped", "--draft", draft)
    assert [(row["code"], row["count"]) for row in rows] == [("0077", 2), ("CR", 2), ("00077", 2), ("=1+1", 1)]
    table = list(csv.reader(io.StringIO(draft.read_text("utf-8-sig"))))
    assert (table[1][1], table[4][1], table[4][3]) == ("'0077", "'=1+1", "'@SUM(A1)")
    assert "exists" in run_cli("inspect", tmp_path / "day.hl7", "--draft", draft, status=2).stderr

    table[1][6] = "heart_rate"
    with draft.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(table)
    (tmp_path / "site.toml").write_text('code_map = "codes.csv"')
    rows = run_cli_json(
        "inspect",
        tmp_path / "day.hl7",
        "--unmapped",
        "--draft",
        tmp_path / "next.csv",
        "--config",
        tmp_path / "site.toml",
    )
    assert "0077" not in [row["code"] for row in rows]
    assert parse_values(MESSAGE, code_map=tmp_path / "next.csv") == {"heart_rate": 88}


def build_local_obx(code, value, sub_id="", unit="", value_type="NM"):
    return hl7.build_segment("OBX", f2=value_type, f3=code, f4=sub_id, f5=value, f6=unit)


def test_rows_apply_by_sub_id_and_by_value(write_code_map):
    path = write_code_map(
        "code,sub_id,value_sent,maps_to,maps_to_value\n"
        "P,1,,systolic_bp,\nP,2,,diastolic_bp,\nP,,,ignore,\n"
        "LOC,,Rousable,acvpu,voice\nDEV,,17,supplemental_oxygen,1\nDEV,,,supplemental_oxygen,\n"
        "HR,,,76282-3,\nPLS,,,8889-8,\nHR,,999,ignore,\n"
    )
    message = hl7.build_oru(
        *(build_local_obx("P", value, sub_id) for sub_id, value in ((1, 120), (2, 80), (3, 93))),
        build_local_obx("LOC", "ROUSABLE", value_type="ST"),
        build_local_obx("DEV", "17^Room air bed^L", value_type="CWE"),
        *(build_local_obx(code, value) for code, value in (("HR", 150), ("PLS", 75), ("HR", 999))),
    )
    expected = {"systolic_bp": 120, "diastolic_bp": 80, "acvpu": 2, "supplemental_oxygen": 1, "heart_rate": 150}
    assert parse_values(message, code_map=path) == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("A,,acvpu,voice", "maps_to_value needs a value_sent"),
        ("A,x,blood_pressure,80", "a single measurement"),
        ("A,x,acvpu,asleep", "expected alert, confused, voice"),
        ("A,x,gcs,16", "expected a number from 3 to 15"),
    ],
)
def test_invalid_value_mapping_is_rejected(write_code_map, row, message):
    with pytest.raises(SetupError, match=f"line 2: .*{message}"):
        CodeMap(write_code_map(f"code,value_sent,maps_to,maps_to_value\n{row}\n"))


def test_draft_lists_everything_unread_and_applies_no_suggestion_until_it_is_confirmed(tmp_path):
    message = hl7.build_oru(
        build_local_obx("17^Kalium^L", 4.1, unit="mmol/L"),
        build_local_obx("18^Heart rate alarm high^L", 120, unit="bpm"),
        *(build_local_obx("19^Cuff^L", value, sub_id, "mmHg") for sub_id, value in (("SYS", 120), ("DIA", 70))),
        *(build_local_obx("20^AVPU^L", value, value_type="ST") for value in ("Alert", "=Rousable")),
        build_local_obx("21^Contact^L", "^Jane Roe", value_type="CWE"),
        hl7.build_obx("lactate", 2, unit="furlongs"),
        hl7.build_obx("spo2", 60, f8="?"),
    )
    (tmp_path / "day.hl7").write_bytes(message)
    draft = tmp_path / "codes.csv"
    views = run_cli_json("inspect", tmp_path / "day.hl7", "--unmapped", "--draft", draft)
    reasons = dict.fromkeys(("17", "18", "19", "20", "21"), "unmapped_code")
    assert {view["code"]: view["reason"] for view in views} == reasons | {
        "2524-7": "unknown_unit",
        "59408-5": "flagged_invalid",
    }
    text = draft.read_text("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert "Roe" not in text
    assert {(row["code"], row["sub_id"], row["value_sent"]): row["suggestion"] for row in rows} == {
        ("17", "", ""): "potassium",
        ("18", "", ""): "",
        ("19", "SYS", ""): "systolic_bp",
        ("19", "DIA", ""): "diastolic_bp",
        ("20", "", ""): "acvpu",
        ("20", "", "'=Rousable"): "acvpu",
        ("21", "", ""): "",
        ("'2524-7", "", ""): "lactate",
    }
    assert parse_values(message, code_map=draft) == {}

    with draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        for row in rows:
            unit, value = "mmol/L" * (row["problem"] == "unknown_unit"), "V" * bool(row["value_sent"])
            writer.writerow(row | {"maps_to": row["suggestion"], "unit": unit, "maps_to_value": value})
    expected = {"potassium": 4.1, "systolic_bp": 120, "diastolic_bp": 70, "acvpu": 2, "lactate": 2}
    assert parse_values(message, code_map=draft) == expected

import pytest

from tests.support import hl7
from tests.support.commands import run_cli, run_cli_json
from tocsin.config.settings import read_settings_file

pytestmark = pytest.mark.usefixtures("backbones")


def test_only_a_complication_with_enough_evidence_pages(tmp_path, create_harness):
    labelled_texts = [
        *(f"{index},tamponade,1,Echo shows tamponade." for index in range(30)),
        *(f"{index},tamponade,0,No evidence of tamponade." for index in range(30, 90)),
        # Many notes of few patients, and many patients whose notes the model misses.
        *(f"{index % 3},stroke,1,CT {index} shows an acute stroke." for index in range(30)),
        *(f"{index},pulmonary embolism,{int(index < 40)},Slept well." for index in range(100)),
    ]
    (tmp_path / "notes.csv").write_text("\n".join(["patient_id,condition,expected,text", *labelled_texts]))
    rows = run_cli_json("calibrate", "complications", "notes.csv", "--out", "calibration.toml", cwd=tmp_path)
    results = {row["condition"]: row["result"] for row in rows}
    assert results["tamponade"] == "calibrated" and "is no better" in results["pulmonary_embolism"]
    assert "at least 27 more patients with it and 60 more patients without it" in results["stroke"]

    def get_alert_modes(complications):
        harness = create_harness(mode="live", complications=complications)
        harness.send_inputs(hl7.build_note("Echo shows tamponade. CT shows an acute stroke."))
        return {event["condition"]: event["mode"] for event in harness.get_events("alert.raised")}

    complications = read_settings_file(tmp_path / "calibration.toml")["complications"]
    assert get_alert_modes(complications) == {"tamponade": "live", "stroke": "shadow"}
    complications["tamponade"]["prompts"] = ["fluid around the heart"]
    assert get_alert_modes(complications)["tamponade"] == "shadow"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("condition,expected,text\ntamponade,1,Tamponade.", "patient_id"),
        ("patient_id,condition,expected,text\n,tamponade,1,Tamponade.", "patient_id is empty"),
        ("patient_id,condition,expected,text\n1,tampnade,1,Tamponade.", "'tampnade', which is not an enabled"),
    ],
)
def test_invalid_table_is_rejected(tmp_path, table, message):
    (tmp_path / "notes.csv").write_text(table)
    result = run_cli("calibrate", "complications", "notes.csv", "--out", "out.toml", cwd=tmp_path, status=2)
    assert message in result.stderr and not (tmp_path / "out.toml").exists()

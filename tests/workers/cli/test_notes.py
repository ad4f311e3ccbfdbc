import json

from tests.support.commands import run_cli, run_cli_json


def test_diagnose_accepts_note_directories_and_phenopackets(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "1.txt").write_text("Arachnodactyly.")
    (tmp_path / "notes" / "2.txt").write_bytes(b"\xef\xbb\xbfEctopia lentis.\r\n")
    features = [
        {"type": {"id": "HP:0001166"}},
        {"type": {"id": "HP:0001083"}},
        {"type": {"id": "HP:0001250"}, "excluded": True},
    ]
    (tmp_path / "packet.json").write_text(json.dumps({"phenotypicFeatures": features}))
    (tmp_path / "word.doc").write_bytes(b"\xd0\xcf\x11\xe0")
    directory_row, phenopacket_row, binary_row = run_cli_json(
        "diagnose", *(tmp_path / name for name in ("notes", "packet.json", "word.doc")), "--top", 3
    )
    assert (
        directory_row["findings"]
        == phenopacket_row["findings"]
        == {"HP:0001083": "Ectopia lentis", "HP:0001166": "Arachnodactyly"}
    )
    assert (
        len(directory_row["diagnoses"]) == 3
        and {"id", "xrefs", "name", "score", "evidence"} <= directory_row["diagnoses"][0].keys()
    )
    assert binary_row["diagnoses"] == [] and "UTF-8" in binary_row["reason"]


def test_summarize_since_accepts_note_name_or_time(tmp_path):
    for day, sodium in ((9, 140), (10, 140), (11, 121)):
        text = f"The wound is clean and dry.\r\nThe sodium is {sodium} this morning.\r\n"
        (tmp_path / f"note{day} 2026-05-{day:02}.txt").write_bytes(text.encode())
    for since in ("note10 2026-05-10", "2026-05-10T12:00"):
        (row,) = run_cli_json("summarize", tmp_path, "--since", since)
        (citation,) = row["citations"]
        assert row["summary"] == text[citation["start"] : citation["end"]] == "The sodium is 121 this morning."
    assert "wound" not in run_cli("summarize", tmp_path, "--reader", "Nephrology", "--topic", "surgery=off").stdout
    assert "cardiology" in run_cli("summarize", tmp_path, "--reader", "heart", status=2).stderr


def test_summarize_prints_each_date_and_marks_an_event_that_has_ended(tmp_path):
    for day, text in ((9, "CRRT started."), (11, "CRRT stopped.")):
        (tmp_path / f"2026-05-{day:02}.txt").write_text(text)
    rows = [" ".join(row.split()) for row in run_cli("summarize", tmp_path, "--words", 1).stdout.splitlines()]
    assert "2026-05-09 dialysis CRRT started. [superseded] 2026-05-09.txt:0" in rows
    assert "2026-05-11 CRRT stopped. 2026-05-11.txt:0" in rows

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import hl7
from tests.support.images import build_dicom
from tocsin.config.senders import SenderRegistry
from tocsin.pipeline.intake import quarantine
from tocsin.pipeline.intake.input_summary import format_payload, summarize_input
from tocsin.pipeline.intake.reprocessing import MessageFilter, Reprocessor
from tocsin.store.dropped_values import load_drop_totals
from tocsin.store.inputs import load_quarantined_inputs
from tocsin.web.views.quarantine import load_quarantined_input_views

MESSAGE = hl7.build_results(7, potassium=4)


@pytest.mark.parametrize(
    "payload",
    [
        MESSAGE,
        b"\x0b" + MESSAGE,
        MESSAGE.replace(b"|LAB|", b"|LAB^1.2.3^ISO|"),
        *(MESSAGE.decode().encode(charset) for charset in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
    ],
)
def test_a_header_is_summarized_in_any_charset_and_framing(payload):
    assert summarize_input("hl7", payload) == ("LAB", "c7", "ORU^R01")


@given(st.sampled_from(["hl7", "fhir", "study"]), st.sampled_from([b"", b"MSH|", b"\xff\xfe"]), st.binary())
def test_any_payload_is_summarized_and_formatted_as_encodable_text(kind, prefix, content):
    assert all(field.isprintable() for field in summarize_input(kind, prefix + content) if field)
    assert b"\0" not in format_payload(prefix + content).encode()


def test_reprocessing_does_not_recover_a_dismissed_message(create_harness, database_url):
    harness = create_harness(database_url).send_inputs(MESSAGE.replace(b"ONE", b"REN\xe9"))
    with harness.database.read() as transaction:
        (view,) = load_quarantined_input_views(transaction, 10)
    assert view["sender"] == "LAB"
    quarantine.dismiss_input(harness.database, harness.context.audit_log, view["id"], "engineer")
    assert harness.outcome_counts == {"ignored": 1}
    context = create_harness(database_url, charset="cp1252").context
    assert Reprocessor(context, MessageFilter(), "engineer").run().messages_read == 0


def test_a_replayed_image_is_pending_until_the_imaging_stage_has_checked_it(create_harness, database_url, backbones):
    harness = create_harness(database_url).send_inputs(build_dicom(PatientID=""))
    database, (row,) = harness.database, load_quarantined_inputs(harness.database)
    result = quarantine.replay_input(database, harness.context.audit_log, SenderRegistry(harness.settings), row.id)
    assert result.outcome == quarantine.wait_for_image_outcome(database, row.id, 0).outcome == "pending"
    harness.advance_to(1)
    assert quarantine.wait_for_image_outcome(database, row.id, 0) == ("quarantined", row.reason)


def test_reprocessing_updates_the_drop_counts_of_the_hours_that_it_read(create_harness, database_url, tmp_path):
    def get_counts():
        with harness.database.read() as transaction:
            return {total.reason: total.value_count for total in load_drop_totals(transaction, 0)}

    obx = "OBX|1|NM|K^^L||4|furlongs|||||F"
    harness = create_harness(database_url).send_inputs(
        *(hl7.build_oru(obx, minutes=minutes) for minutes in (0, 60, 70))
    )
    assert get_counts() == {"unmapped_code": 3}
    (tmp_path / "codes.csv").write_text("code,maps_to\nK,potassium\n")
    context = create_harness(database_url, code_map=tmp_path / "codes.csv").advance_to(80).context
    Reprocessor(context, MessageFilter(since=hl7.get_time(30).timestamp()), "engineer").run()
    assert get_counts() == {"unmapped_code": 1, "unknown_unit": 2}

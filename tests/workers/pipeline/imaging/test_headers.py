"""Images with wrong or unusual headers, from the file to the worklist."""

import json

import pytest

from tests.support import hl7
from tests.support.images import build_dicom, load_chest_pixels
from tests.support.views import get_worklist_view

pytestmark = pytest.mark.usefixtures("backbones")


def get_worklist_reasons(harness):
    return {study["accession"]: study["not_scored_because"] for study in get_worklist_view(harness.context)["studies"]}


def test_feed_cases_have_their_expected_status_and_are_on_the_worklist(harness, shared_data):
    directory = shared_data / "cases" / "feeds"
    cases = json.loads((directory / "expected.json").read_text(encoding="utf-8"))
    expected_statuses = {name: case["film_status"] for name, case in cases.items() if name.endswith(".dcm")}
    harness.send_inputs(*((directory / name).read_bytes() for name in expected_statuses))
    statuses = [event["type"].removeprefix("study.") for event in harness.get_events("study")]
    assert dict(zip(expected_statuses, statuses, strict=True)) == expected_statuses
    assert get_worklist_view(harness.context)["unread"] == len(expected_statuses) > 0


def test_conflicting_polarity_gives_the_same_scores_whichever_tag_is_wrong(harness):
    harness.send_inputs(
        build_dicom(),
        *(
            build_dicom(pixels, PhotometricInterpretation=interpretation, PresentationLUTShape=shape)
            for pixels in (load_chest_pixels(), 4095 - load_chest_pixels())
            for interpretation, shape in (("MONOCHROME2", "INVERSE"), ("MONOCHROME1", "IDENTITY"))
        ),
        build_dicom(4095 - load_chest_pixels(), PresentationLUTShape="IDENTITY"),
    )
    reference, *conflicting, inverted = harness.get_events("study")
    assert [event["findings"] for event in conflicting] == [pytest.approx(reference["findings"], abs=0.02)] * 4
    assert "inverted" in inverted["reason"]


@pytest.mark.parametrize("is_order_first", [True, False])
def test_chest_order_lists_a_study_whose_header_names_another_body_part(harness, is_order_first):
    orders = [hl7.build_order(accession=accession) for accession in ("RIBCAGE", "ABDOMEN")]
    orders.append(hl7.build_order(accession="KNEE").replace(b"CXR", b"73560^XR KNEE"))
    images = [
        build_dicom(BodyPartExamined=part, AccessionNumber=part) for part in ("RIBCAGE", "ABDOMEN", "KNEE", "HIP")
    ]
    for payloads in (orders, images) if is_order_first else (images, orders):
        harness.send_inputs(*payloads)
    reasons = get_worklist_reasons(harness)
    assert reasons.keys() == {"RIBCAGE", "ABDOMEN"} == {event["accession"] for event in harness.worklist_events}
    assert reasons["RIBCAGE"] is None and "not a chest" in reasons["ABDOMEN"]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(("view", "reason"), [("PA", None), ("LL", "not a frontal view")])
def test_other_images_of_a_study_neither_unlist_it_nor_hide_its_scores(create_harness, step, view, reason):
    harness = create_harness(findings={"pneumothorax": {"threshold": 1}})
    for tags in [{"ViewPosition": view}, {"ViewPosition": "LL"}, {"BodyPartExamined": "PELVIS"}][::step]:
        harness.send_inputs(build_dicom(StudyInstanceUID="1.2", AccessionNumber="A", **tags))
    assert get_worklist_reasons(harness) == {"A": reason}

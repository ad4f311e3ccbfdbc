"""Valid and invalid requests, generated from the OpenAPI document."""

import os

import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis.strategies import one_of
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.support import hl7
from tests.support.board import get_current_minute
from tests.support.images import build_dicom

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]


@pytest.fixture(scope="module")
def authorization(board):
    now = get_current_minute()
    image = build_dicom(minutes=now, PatientID="fuzzed", StudyInstanceUID="2.25.1", SOPInstanceUID="2.25.1")
    board.send_inputs(
        hl7.build_results(now, "fuzzed", potassium=7), hl7.build_note("Fever.", now, "fuzzed"), images=[image]
    )
    with board.create_client("admin", name="fuzzer") as client:
        yield client.headers["Authorization"]


def test_responses_conform_to_the_openapi_document(board, authorization):
    operations = [
        result.ok() for result in schemathesis.openapi.from_url(f"{board.url}/api/openapi.json").get_all_operations()
    ]
    assert len(operations) >= 16

    for operation in operations:

        @settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 6)))
        @given(one_of(*(operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode)))
        def check_conformance(case):
            # Use an existing id in about half of the cases, since a generated id fails at the first lookup.
            for name, value in {"key": "GH/fuzzed", "uid": "2.25.1"}.items():
                if isinstance(case.query, dict) and len(str(case.query.get(name, ""))) % 2:
                    case.query[name] = value
            case.call_and_validate(headers={"Authorization": authorization}, checks=CHECKS)

        check_conformance()

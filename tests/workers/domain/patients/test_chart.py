"""`charts.body` stays one flat map, which a worker of an earlier release can decode during a rolling upgrade."""

import msgspec

from tests.support.stored_data import read_dump
from tests.workers.store import released_values as released
from tocsin.domain.patients.chart import Chart, decode_chart, encode_chart


def test_a_chart_is_encoded_with_the_keys_and_values_of_the_released_format():
    (body,) = (row["body"] for row in read_dump("0005")["tables"]["charts"] if row["patient"] == released.PATIENT)
    expected, actual = (msgspec.msgpack.decode(encoded) for encoded in (body, encode_chart(released.CHART)))
    expected["quiet"]["news2"].append({})  # `SuppressionWindow.severity` was added after that release.
    for observation in (*expected["latest"].values(), *expected["unmatched"], *expected["displaced"]):
        observation.append(0)  # So was `Observation.rank`.
    expected["shown"] += [None, {}]  # And `HourlySnapshot.model_version` and `compared_risks`.
    assert actual == expected


def test_an_empty_chart_omits_its_defaults_and_shares_no_state():
    body = encode_chart(Chart("GH/1"))
    assert msgspec.msgpack.decode(body) == {"patient": "GH/1"}
    first_chart, second_chart = decode_chart(body), decode_chart(body)
    assert first_chart == Chart("GH/1") and first_chart.observations.latest is not second_chart.observations.latest

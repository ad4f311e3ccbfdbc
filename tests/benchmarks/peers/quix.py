"""Quix Streams, with one Triton call and one commit for each batch. The arguments are a parser and a settings file."""

import sys
from pathlib import Path
from typing import Any

import hl7
from quixstreams import Application
from quixstreams.sinks import BatchingSink

from tests.benchmarks.peers.processor import ParsedVitals, VitalsProcessor, build_vitals
from tocsin.config.settings import load_settings
from tocsin.domain.measurements.codes import LOINC


def _parse_with_library(payload: bytes) -> ParsedVitals:
    """Access fields by index, which is faster than python-hl7's accessors."""
    message = hl7.parse(payload.decode())
    pid, obx_segments = message.segment("PID"), (segment for segment in message if segment[0][0] == "OBX")
    values = {LOINC[obx[3][0][0][0]]: float(obx[5][0]) for obx in obx_segments}
    return build_vitals(payload, f"{pid[3][0][3][0]}/{pid[3][0][0][0]}", message[0][7][0], pid[7][0], pid[8][0], values)


def _parse_with_split(payload: bytes) -> ParsedVitals:
    """Correct only for this feed: it knows no escapes, repetitions, units or statuses."""
    header, pid, *segments = (line.split("|") for line in payload.decode().split("\r"))
    values = {LOINC[obx[3].partition("^")[0]]: float(obx[5]) for obx in segments if obx[0] == "OBX"}
    pid = segments[0] if pid[0] == "EVN" else pid
    identifier = pid[3].split("^")
    return build_vitals(payload, f"{identifier[3]}/{identifier[0]}", header[6], pid[7], pid[8], values)


class _Sink(BatchingSink):  # type: ignore[misc]
    def write(self, batch: Any) -> None:
        for topic, value, key in processor.process_batch([item.value for item in batch]):
            producer.produce(topic, value, key)
        producer.flush()


parse_vitals = {"python-hl7": _parse_with_library, "split": _parse_with_split}[sys.argv[1]]
settings = load_settings(Path(sys.argv[2]))
app = Application(
    settings.kafka.servers,
    consumer_group=settings.kafka.group,
    auto_offset_reset="earliest",
    commit_interval=0.5,
    consumer_poll_timeout=0.05,
    state_dir=Path(sys.argv[2]).with_suffix(".state"),
    loglevel="WARNING",
)
processor, producer = VitalsProcessor(settings), app.get_producer()
vitals_stream = app.dataframe(app.topic(settings.topics.hl7, value_deserializer="bytes")).apply(parse_vitals)
vitals_stream.filter(lambda vitals: vitals.values).sink(_Sink())
app.run()

"""Fills a PostgreSQL store like a site's. At scale 10 it has 500 beds, a million observations and 5,000 studies."""

import json
import random
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq

from tests.benchmarks.rows import DATA_DIRECTORY, CommandResult, run_tocsin
from tests.support import cds_hooks
from tocsin.common.clock import HOUR_S
from tocsin.config.settings import Settings, load_settings
from tocsin.domain.patients.facts import ImageScores
from tocsin.store.database import Database
from tocsin.store.images import ImageRow
from tocsin.store.schema_version import open_database
from tocsin.store.studies import WorklistRow, save_study
from tocsin.store.tables import images
from tocsin.store.work_queue import NewFact, add_facts
from tocsin.tools.demo import messages
from tocsin.tools.demo.scenarios import build_dicom_study
from tocsin_models.risk.datasets.physionet import read_physionet_2019
from tocsin_schemas.vocabulary import MEASURES

BEDS_PER_SCALE, STUDIES_PER_BED = 50, 10
NOTES_PATIENT = "CINC/1"
"""The patient with notes and a real X-ray."""
_OBSERVATIONS_PER_BED, _NOTES_PER_SCALE = 2000, 6


def build_bed(number: int) -> messages.Bed:
    return messages.Bed("CINC", str(number), "1960", "F", f"ICU{number // 25}^{number % 25}")


def _build_long_stays(bed_count: int, now: float) -> Iterator[bytes]:
    """Return the messages of one patient per bed, whose record is a concatenation of real stays."""
    records = read_physionet_2019(DATA_DIRECTORY / "icu" / "sepsis2019_hourly.parquet", "train").iter_records()
    hours = ({name: value for name, value in row.items() if name in MEASURES} for stay in records for row in stay.hours)
    nonempty_hours, timed_messages = filter(None, hours), []
    for bed_number in range(1, bed_count + 1):
        bed, stay, observation_count = build_bed(bed_number), [], 0
        while observation_count < _OBSERVATIONS_PER_BED:
            stay.append(next(nonempty_hours))
            observation_count += len(stay[-1])
        start_time = now - len(stay) * HOUR_S
        timed_messages.append((start_time, messages.build_admission(bed, start_time)))
        timed_messages += [
            (timestamp := start_time + hour * HOUR_S, messages.build_results(bed, timestamp, row))
            for hour, row in enumerate(stay, 1)
        ]
    return (message for _, message in sorted(timed_messages))


def _add_studies(database: Database, settings: Settings, bed_count: int, now: float) -> None:
    """Insert the rows that the imaging stage would write, with random scores: inference would take almost an hour."""
    rng = random.Random(0)
    with database.write() as transaction:
        for index, input_id in enumerate(transaction.allocate_ids(STUDIES_PER_BED * bed_count)):
            uid, patient, timestamp = f"2.25.{index}", f"CINC/{index % bed_count + 1}", now - rng.uniform(0, 3 * HOUR_S)
            scores = {name: rng.betavariate(0.5, 20) for name in settings.policy.findings}
            image_scores = ImageScores(
                uid, f"{uid}.1", timestamp, findings=scores, model_version="synthetic", patient=patient, sent=timestamp
            )
            add_facts(transaction, [NewFact(input_id, uid, timestamp, image_scores)])
            transaction.insert(
                images, [ImageRow(image_scores.sop_uid, uid, f"A{index}", patient, False, uid, input_id, None, None)]
            )
            save_study(transaction, WorklistRow(uid, patient, f"A{index}", timestamp, False, None))


def _build_notes(note_count: int, now: float) -> Iterator[bytes]:
    texts = pq.read_table(DATA_DIRECTORY / "text" / "mtsamples.parquet")["text"].to_pylist()[:note_count]
    return (messages.build_note(build_bed(1), now - note_count + index, text) for index, text in enumerate(texts))


def write_site_settings(config_path: Path, database_url: str, port: int) -> None:
    keys = {"keys": [key.as_dict(private=False) for key in cds_hooks.KEYS.values()]}
    config_path.with_name("keys.json").write_text(json.dumps(keys))
    config_path.write_text(f"""mode = "live"
database = "{database_url}"
images.inbox = "images"
http = {{ port = {port}, public_url = "http://127.0.0.1:{port}" }}
listeners = {{ mllp.enabled = false, dicom.enabled = false }}
authority_aliases = {{ "{cds_hooks.MRN_SYSTEM}" = "CINC" }}
destinations.pager = {{ type = "webhook", url = "http://127.0.0.1:{port}", secret = "{"s" * 32}", events = [] }}
cds_clients.ehr = {{ issuer = "{cds_hooks.ISSUER}", jwks_file = "keys.json" }}
""")


def fill_site(config_path: Path, scale: int) -> CommandResult:
    """Returns the result of `tocsin ingest`, which stores everything but the synthetic studies."""
    now, bed_count, input_directory = time.time(), scale * BEDS_PER_SCALE, config_path.with_name("inputs")
    input_directory.mkdir()
    feed = (*_build_long_stays(bed_count, now), *_build_notes(scale * _NOTES_PER_SCALE, now))
    (input_directory / "feed.hl7").write_bytes(b"\r".join(feed))
    image_path = min((DATA_DIRECTORY / "imaging" / "dicom" / "rewrapped").iterdir())
    (input_directory / "image.dcm").write_bytes(build_dicom_study(build_bed(1), image_path, now))
    result = run_tocsin(["ingest", input_directory, "--json", "--config", config_path])
    settings = load_settings(config_path)
    with closing(open_database(settings.database.get_secret_value(), create=False)) as database:
        _add_studies(database, settings, bed_count, now)
    return result

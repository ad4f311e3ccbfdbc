"""One poison input per stage, each for a separate patient whose later critical potassium must still page.

Triton fails the inputs of the stages that call a model, and PostgreSQL triggers fail those of the others.
"""

import io
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import psycopg
from pydicom import dcmread

from tocsin.tools.demo import messages

STAGES = ("intake", "risk", "notes", "imaging", "worklist", "digests", "timers", "relay")
# A trigger cannot read a fact's compressed body, so the poison result is the one at the last second of a minute.
_IS_POISON = "{0}.kind = 'lab_results' AND {0}.latest_time::bigint % 60 = 59"
_CRITICAL_GLUCOSE = 20
_TRIGGERS = f"""
CREATE FUNCTION reject_row() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE data_exception; END $$;
CREATE FUNCTION is_poison(fact bigint) RETURNS boolean LANGUAGE sql
    RETURN EXISTS (SELECT FROM facts WHERE id = fact AND {_IS_POISON.format("facts")});
CREATE TRIGGER poison_intake BEFORE INSERT ON facts FOR EACH ROW
    WHEN (NEW.patient ^@ 'CINC/POISON-intake' AND {_IS_POISON.format("NEW")})
    EXECUTE FUNCTION reject_row();
CREATE TRIGGER poison_risk BEFORE DELETE ON work FOR EACH ROW
    WHEN (OLD.subject ^@ 'CINC/POISON-risk' AND is_poison(OLD.fact_id)) EXECUTE FUNCTION reject_row();
CREATE TRIGGER poison_worklist BEFORE UPDATE ON studies FOR EACH ROW
    WHEN (NEW.patient ^@ 'CINC/POISON-worklist' AND NEW.version > OLD.version) EXECUTE FUNCTION reject_row();
CREATE TRIGGER poison_timers BEFORE INSERT ON facts FOR EACH ROW
    WHEN (NEW.patient ^@ 'CINC/POISON-timers' AND NEW.kind = 'tick') EXECUTE FUNCTION reject_row();
"""


def install_poison(database_url: str, inbox: Path) -> None:
    """Adds the triggers, and an expired inbox entry that retention cannot delete."""
    with psycopg.connect(database_url) as connection:
        connection.execute(_TRIGGERS.encode())
    undeletable = inbox / "00" / f"{'0' * 64}.dcm"
    undeletable.mkdir(parents=True)
    os.utime(undeletable, (0, 0))


def is_rejected_by_pager(event: dict[str, object]) -> bool:
    is_first_page = event["condition"] == "critical_glucose" and event["version"] == 1
    return is_first_page and str(event["patient"]).startswith("CINC/POISON-relay")


def _make_black_and_white(payload: bytes) -> bytes:
    dataset, output = dcmread(io.BytesIO(payload)), io.BytesIO()
    pixels = np.zeros((512, 512), np.uint8)
    pixels[:, 256:] = 255
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8)
    dataset.save_as(output)
    return output.getvalue()


def build_poison_inputs(
    index: int, now: float, build_image: Callable[[messages.Bed], bytes]
) -> Iterator[tuple[str, bytes, str]]:
    """The transport, payload and expected outcome of each input. `index` makes the patients unique."""
    now -= now % 60
    for stage in STAGES:
        bed = messages.Bed("CINC", f"POISON-{stage}-{index}", "1950", "F", f"ICU^{stage}{index}")
        yield "kafka", messages.build_admission(bed, now - 900), "used"
        if stage in ("intake", "risk"):
            outcome = "quarantined" if stage == "intake" else "used"
            yield "kafka", messages.build_results(bed, now - 601, {"sodium": 140}), outcome
        elif stage in ("notes", "digests"):
            model = "notes" if stage == "notes" else "diagnosis"
            yield "kafka", messages.build_note(bed, now - 600, f"Fever and poison{model} overnight."), "used"
        elif stage == "imaging":
            yield "poison image", _make_black_and_white(build_image(bed)), "used"
        elif stage == "worklist":
            yield "c-store", build_image(bed), "used"
        else:
            yield "kafka", messages.build_results(bed, now - 600, {"glucose": _CRITICAL_GLUCOSE}), "used"
        yield "later", messages.build_results(bed, now - 300, {"potassium": 7.5}), "used"

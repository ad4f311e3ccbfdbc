"""One instance of every struct that release a3b14c5 stores, with a non-default value in each of its fields.

revision-0005.json holds these as that release encoded them. Arguments are keywords, so that reordering the fields of
an array-like struct fails the comparison.
"""

from msgspec import Raw

from tocsin.domain.alerts.alert import Alert, Evidence, Page
from tocsin.domain.patients import facts
from tocsin.domain.patients.chart import (
    Chart,
    Checkpoint,
    HourlySnapshot,
    ModelState,
    Observations,
    PatientAlertState,
    SupportingMention,
    SuppressionWindow,
)
from tocsin.domain.patients.encounter import Encounter
from tocsin.domain.patients.risk_summary import RiskDetail, encode_risk_details
from tocsin.domain.records import DeliveryMetadata
from tocsin.pipeline.audit.head_publisher import ChainHead
from tocsin_models.imaging.preprocessing import Frame, Orientation
from tocsin_schemas.events import Priority

PATIENT = "GH/complete"
TIME = 1_777_881_600.0
HOUR = 493_856

PERSON = facts.Person(name="TEST^COMPLETE", born="1955-02-03", sex="F", phone="555-0100")
PROCEDURE = facts.Procedure(code="36.12", name="Bypass", started=TIME - 9000, ended=TIME - 1800)
OBSERVATION = facts.Observation(
    name="potassium",
    value=6.9,
    time=TIME + 60,
    status=facts.Status.CORRECTED,
    issued=TIME + 120,
    order="K1",
    code="2823-3",
    sub_id="1.1",
    comparator=">",
    flags=("hour_precision", "unit_inferred"),
)
HEADING = facts.DocumentHeader(
    id="N9",
    time=TIME + 1,
    issued=TIME + 2,
    status=facts.Status.PRELIMINARY,
    is_report=True,
    is_empty=True,
    is_addendum=True,
    replaces="N8",
    accession="ACC9",
    study_uid="1.2.9",
)
HEAT_MAP = facts.HeatMap(
    width=300, height=200, region=(1, 2, 290, 190), grid=[[0, 100], [50, 25]], peak=(210, 40), across=0.7
)

_COMMON = {"patient": PATIENT, "sent": TIME + 300, "person": PERSON}
FACTS = [
    facts.Results(observations=(OBSERVATION,), comments=("Repeated",), location="ICU^7", **_COMMON),
    facts.Visit(
        movement=facts.Movement.TRANSFER,
        time=TIME + 3,
        number="V9",
        location="ICU^8",
        attending="12^TEST",
        dead=False,
        procedures=(PROCEDURE,),
        **_COMMON,
    ),
    facts.PatientMerge(retired="GH/unlinked", undo=True, **_COMMON),
    facts.Order(
        number="P9", accession="ACC9", study_uid="1.2.9", modality="CR", priority="stat", cancelled=True, **_COMMON
    ),
    facts.Document(heading=HEADING, text="No tamponade.", comments=("Called",), attachment_sizes=(12,), **_COMMON),
    facts.NoteScores(
        heading=HEADING,
        mentions=(facts.Mention(condition="tamponade", score=0.98, assertion="negated", sentence="No tamponade."),),
        model_version="notes-1",
        vector=(0.25, -0.5),
        encoded_by="risk-1",
        **_COMMON,
    ),
    facts.StudyPointer(reference='{"location":"1.dcm"}', **_COMMON),
    facts.ImageScores(
        study_uid="1.2.9",
        sop_uid="1.2.9.1",
        time=TIME + 4,
        is_prior=True,
        findings={"pneumothorax": 0.75},
        model_version="image-1",
        accession="ACC9",
        maps={"pneumothorax": HEAT_MAP},
        added=("pneumothorax",),
        **_COMMON,
    ),
    facts.DeferredScoring(**_COMMON),
    facts.Action(verb="snooze", alerts={"complete": 3}, by="nurse", comment="At the bedside", minutes=20, **_COMMON),
    facts.Tick(**_COMMON),
]

CHECKPOINT = Checkpoint(hour=HOUR, last_data_hour=HOUR - 1, model_version="risk-1", state=b"\x00\x00\x80?")
HOURLY_SNAPSHOT = HourlySnapshot(
    hour=HOUR + 1, unit="ICU", risks={"sepsis.6h": 0.04}, news2=6, vitals={"heart_rate": 120.0}
)
CHART = Chart(
    patient=PATIENT,
    person=PERSON,
    person_sent=TIME + 5,
    encounter=Encounter(
        status="discharged",
        since=TIME - 86_400,
        admitted=TIME,
        ended=TIME + 7200,
        is_inpatient=True,
        number="V9",
        location="ICU^8",
        previous_location="ICU^6",
        attending="12^TEST",
        procedures=(PROCEDURE,),
    ),
    monitor_location="ICU^7",
    observations=Observations(
        latest={"potassium": OBSERVATION},
        newest_version_times={"potassium": TIME + 60},
        series={"creatinine": [(TIME + 6, 0.9), (TIME + 7, 1.4)]},
        implicit_withdrawals=[OBSERVATION],
        unmatched_amendments=[OBSERVATION, OBSERVATION],
        open_hour=HOUR + 1,
        open_bin={"potassium": (13.8, 2)},
    ),
    model_state=ModelState(
        checkpoint=CHECKPOINT,
        is_scoring_deferred=True,
        risk_version=17,
        risk_status="scored",
        risks={"sepsis": {"6h": 0.04}},
        risk_details=Raw(encode_risk_details({"sepsis.6h": RiskDetail("rising", beyond_training=True, factors=[])})),
        news2=6,
        news2_is_partial=True,
        snapshot=HOURLY_SNAPSHOT,
        sepsis_history=[0.01, None, 0.03],
    ),
    alert_state=PatientAlertState(
        debounce={"news2": {Priority.HIGH: TIME + 8}},
        suppression_windows={
            "news2": SuppressionWindow(
                until=TIME + 9, priority=Priority.HIGH, strength=0.3, documents=("note N8",), sent_until=TIME + 10
            )
        },
        supporting_mentions={"fever": SupportingMention(time=TIME + 11, source="note N8", text='Note: "Febrile."')},
        acuity=2 / 3,
    ),
)
ALERT = Alert(
    id="complete",
    patient=PATIENT,
    subject="GH/unlinked",
    condition="pneumothorax",
    mode="live",
    priority=Priority.CRITICAL,
    raised=TIME + 12,
    evidence=(
        Evidence(
            source="film 1.2.9",
            kind="film",
            time=TIME + 4,
            text="Chest film scores 0.75 for pneumothorax",
            priority=Priority.HIGH,
            strength=0.7,
            score=0.75,
            reference="1.2.9",
            model_version="image-1",
            accession="ACC9",
            basis=(("potassium", TIME + 60),),
            sop_uid="1.2.9.1",
            change="worse",
            heat_map=HEAT_MAP,
        ),
    ),
    version=5,
    is_open=False,
    state="resolved",
    confirmed=TIME + 13,
    location="ICU^8",
    page=Page(time=TIME + 14, version=3, min_seen_version=2, strength=0.6),
    escalations=1,
    covered_by="lead",
    snoozed_until=TIME + 15,
    acknowledged=(TIME + 16, "nurse"),
    page_deferral=(TIME + 17, TIME + 18),
    is_published=False,
    due=4e9,
    ended=(TIME + 19, "resolved_by_clinician"),
)
DELIVERY_METADATA = DeliveryMetadata(person=PERSON, dicom={"StudyID": "9"})
CHAIN_HEAD = ChainHead(number=3, hash="ab" * 32)
FRAME = Frame(
    width=300,
    height=200,
    region=(1.0, 2.0, 290.0, 190.0),
    orientation=Orientation(transpose=True, mirror=True, flip_vertical=True),
)
FRAMES = [
    FRAME,
    # Three true values would hide a change in the order of Turn's fields.
    Frame(
        width=30,
        height=20,
        region=(0.0, 0.0, 20.0, 20.0),
        orientation=Orientation(transpose=True, mirror=False, flip_vertical=False),
    ),
    Frame(
        width=30,
        height=20,
        region=(0.0, 0.0, 20.0, 20.0),
        orientation=Orientation(transpose=False, mirror=True, flip_vertical=False),
    ),
]
EMBEDDING_VECTORS = [[0.5, -0.25], [1.0, 0.125], [0.0, 2.0]]

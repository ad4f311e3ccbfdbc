"""Builds HL7 messages about treatment, and decides them in memory, without a database or a model."""

from tests.support import hl7
from tests.support.parsing import parse_entry
from tocsin.config.settings import Settings
from tocsin.domain.alerts.assessment import ScoringMode, assess_change
from tocsin.domain.alerts.engine import AlertEngine
from tocsin.domain.alerts.timing import compute_replay_timing
from tocsin.domain.patients.facts import StoredFact
from tocsin.domain.patients.merge_group import MergeGroup
from tocsin.domain.treatment.infusions import VasopressorTimeline

_POLICY = Settings().policy


def build_rxa(minutes, drug, amount, unit, **fields):
    values = {"f1": 0, "f2": int(minutes), "f3": hl7.format_time(minutes), "f5": f"^{drug}", "f6": amount, "f7": unit}
    return hl7.build_segment("RXA", **values | {"f20": "CP"} | fields)


def build_pharmacy_message(kind, minutes, *segments, order="O1", control="RE", patient="1"):
    return hl7.build_message(hl7.build_msh(kind, minutes), hl7.build_pid(patient), f"ORC|{control}|{order}", *segments)


def build_administration(minutes, drug, amount, unit="mcg/kg/min", *, order=None, patient="1", sent=None, **fields):
    rxa = build_rxa(minutes, drug, amount, unit, **fields)
    return build_pharmacy_message("RAS^O17", sent or minutes, rxa, order=order or drug[:9], patient=patient)


def build_pump_report(minutes, drug="Norepinephrine", device="P1", status="infusing", **rates):
    """`rates` has the value and unit of `dose_rate`, `flow` or `concentration`."""
    codes = {"dose_rate": "157924^MDC_RATE_DOSE", "flow": "157784^MDC_FLOW_FLUID_PUMP"}
    codes["concentration"] = "157760^MDC_CONC_DRUG"
    return hl7.build_oru(
        hl7.build_segment("OBX", f3="70049^MDC_DEV_PUMP_INFUS_LVP_MDS^MDC", f4="1.0.0.0", f11="X", f18=device),
        f"OBX||CWE|184519^MDC_PUMP_INFUSING_STATUS^MDC|1.1.1.1|^pump-status-{status}||||||R",
        f"OBX||ST|184514^MDC_DRUG_NAME_LABEL^MDC|1.1.2.1|{drug}||||||R",
        *(f"OBX||NM|{codes[name]}^MDC|1.1.2.2|{value}|{unit}|||||R" for name, (value, unit) in rates.items()),
        minutes=minutes,
    )


def build_visit(minutes, *segments, trigger="A01", location="WARD^1", **details):
    return hl7.build_adt(trigger, minutes, location=location, **details) + b"\r" + hl7.build_message(*segments)


def build_rass(minutes, value):
    return hl7.build_oru(f"OBX||ST|1345050000^^SCT||{value}||||||F", minutes=minutes)


class InMemoryPatient:
    def __init__(self, *inputs):
        self._group, self._engine, self._fact_count = MergeGroup(None), AlertEngine([], None), 0
        self.apply_inputs(*inputs)

    def apply_inputs(self, *inputs):
        """Each input is an HL7 payload or a fact."""
        for item in inputs:
            for fact in parse_entry(item).facts if isinstance(item, bytes) else [item]:
                self._fact_count += 1
                stored = StoredFact(self._fact_count, self._fact_count, str(self._fact_count), fact.sent, fact)
                for change in self._group.apply_fact(stored):
                    assessment = assess_change(stored, change, _POLICY, ScoringMode.DISABLED)
                    self._engine.apply_assessment(assessment, compute_replay_timing(stored, _POLICY, fact.sent))
        return self

    def get_chart(self, patient="GH/1"):
        return self._group.get_updater(patient).chart

    def get_dose(self, minutes, patient="GH/1"):
        return (
            VasopressorTimeline(self.get_chart(patient).observations).get_dose(hl7.get_time(minutes).timestamp()).total
        )

    def get_events(self, condition):
        events = (message.event for message in self._engine.messages)
        return [
            event
            for event in events
            if getattr(event, "condition", None) == condition and event.type != "alert.escalated"
        ]

    def get_history(self, condition):
        """Return the minute and the cause of each event."""
        return [((event.time - hl7.START).total_seconds() / 60, event.cause) for event in self.get_events(condition)]

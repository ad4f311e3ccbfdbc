from tocsin.common.clock import FileArrivalTime
from tocsin.config.senders import SenderRegistry
from tocsin.config.settings import Settings
from tocsin.pipeline.intake.parsing import Origin, parse_hl7


def parse_entries(payload, arrival_time=None, **settings):
    return parse_hl7(
        payload, Origin("test", is_bus=False), arrival_time or FileArrivalTime(), SenderRegistry(Settings(**settings))
    )


def parse_entry(payload, arrival_time=None, **settings):
    (entry,) = parse_entries(payload, arrival_time, **settings)
    return entry


def parse_observations(payload, arrival_time=None, **settings):
    entry = parse_entry(payload, arrival_time, **settings)
    assert entry.outcome == "used", entry.reason
    return entry.facts[0].observations


def parse_values(payload, **settings):
    return {value.name: value.value for value in parse_observations(payload, **settings) if value.value is not None}

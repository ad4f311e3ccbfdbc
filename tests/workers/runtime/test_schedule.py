from fastapi import Response

from tocsin.adapters.bus.database import DatabaseBus
from tocsin.runtime.schedule import schedule_pipeline_stages
from tocsin.web.command_api import wait_until_applied

ALL_ROLES = ["intake", "imaging", "notes", "risk", "relay"]


def build_schedule(harness, roles):
    schedule = schedule_pipeline_stages(lambda: harness.context, DatabaseBus(harness.database), roles)
    for scheduled_stage in schedule:
        scheduled_stage.stage.close()
    return {scheduled_stage.stage.name: scheduled_stage for scheduled_stage in reversed(schedule)}


def test_each_stage_wakes_the_stages_for_which_it_queues_work(harness):
    successor_names = {}
    for name, scheduled_stage in build_schedule(harness, ALL_ROLES).items():
        harness.context.outbox.pending_destinations.add("alerts")
        if successors := scheduled_stage.get_successors():
            successor_names[name] = [successor.stage.name for successor in successors]
    assert successor_names == {
        "intake": ["risk"],
        "imaging": ["risk", "relay:alerts"],
        "notes": ["risk"],
        "risk": ["relay:alerts"],
        "timers": ["risk"],
        "worklist": ["relay:alerts"],
        "digests": ["relay:alerts"],
    }


def test_intake_yields_to_the_risk_stage_and_relays_are_not_required_for_readiness(harness):
    schedule = build_schedule(harness, ALL_ROLES)
    assert schedule["intake"].yields_to is schedule["risk"]
    assert schedule["risk"].idle_event is schedule["risk"].stage.current_stage.idle_event
    assert all(
        scheduled_stage.is_required != name.startswith(("relay:", "drift"))
        for name, scheduled_stage in schedule.items()
    )


def test_stages_of_other_workers_are_not_woken(harness):
    schedule = build_schedule(harness, ["intake", "notes"])
    harness.context.outbox.pending_destinations.add("digests")
    assert list(schedule) == ["digests", "notes", "intake"] and schedule["intake"].yields_to is None
    assert not any(scheduled_stage.get_successors() for scheduled_stage in schedule.values())


def test_a_command_from_the_board_wakes_the_risk_stage(harness):
    risk = build_schedule(harness, ALL_ROLES)["risk"]
    assert not risk.wake_event.is_set()
    assert wait_until_applied(harness.context, 0, Response()) and risk.wake_event.is_set()

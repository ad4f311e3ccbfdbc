import queue
from contextlib import contextmanager

import pytest

from tocsin.common.errors import UnavailableError
from tocsin.pipeline.stage import Stage
from tocsin.runtime.supervisor import ScheduledStage, Supervisor

TIMEOUT_S = 20
NO_POLLING_S = 3600


class ScriptedStage(Stage):
    """Each `process_batch` call blocks until the test supplies its return value or exception."""

    def __init__(self, name):
        self.name = name
        self.is_closed = False
        self._calls, self._results = queue.Queue(), queue.Queue()

    def process_batch(self):
        self._calls.put(None)
        result = self._results.get(timeout=TIMEOUT_S)
        if isinstance(result, Exception):
            raise result
        return result

    def wait_for_call(self):
        self._calls.get(timeout=TIMEOUT_S)

    def finish_call(self, result):
        self._results.put(result)

    def close(self):
        self.is_closed = True


@contextmanager
def run_supervisor(*schedule):
    supervisor = Supervisor(schedule)
    supervisor.start()
    try:
        yield supervisor
    finally:
        for scheduled_stage in schedule:
            scheduled_stage.stage.finish_call(False)
        supervisor.stop()


@pytest.mark.parametrize("is_required", [True, False])
def test_a_failed_batch_is_retried_and_only_a_required_stage_affects_readiness(is_required):
    stage = ScriptedStage("stage")
    with run_supervisor(ScheduledStage(stage, is_required, poll_interval_s=NO_POLLING_S)) as supervisor:
        stage.wait_for_call()
        stage.finish_call(UnavailableError("connection refused"))
        stage.wait_for_call()
        assert "connection refused" in supervisor.get_stage_statuses()["stage"]
        assert supervisor.is_ready() is not is_required
        assert supervisor.get_liveness() == (True, {"stage": "ok"})
        stage.finish_call(True)
        stage.wait_for_call()
        assert supervisor.is_ready() and supervisor.get_stage_statuses() == {"stage": "ok"}
    assert stage.is_closed


def test_a_batch_wakes_its_successors_before_their_next_poll():
    consumer = ScheduledStage(ScriptedStage("consumer"), poll_interval_s=NO_POLLING_S)
    producer = ScheduledStage(
        ScriptedStage("producer"), poll_interval_s=NO_POLLING_S, get_successors=lambda: [consumer]
    )
    with run_supervisor(producer, consumer):
        consumer.stage.wait_for_call()
        consumer.stage.finish_call(False)
        assert consumer.idle_event.wait(TIMEOUT_S)
        producer.stage.finish_call(True)
        consumer.stage.wait_for_call()


def test_a_stage_yields_to_a_busy_stage_for_a_bounded_time():
    busy_stage = ScheduledStage(ScriptedStage("busy"), poll_interval_s=NO_POLLING_S)
    yielding_stage = ScheduledStage(ScriptedStage("yielding"), poll_interval_s=NO_POLLING_S, yields_to=busy_stage)
    with run_supervisor(busy_stage, yielding_stage):
        yielding_stage.stage.wait_for_call()
        assert not busy_stage.idle_event.is_set()


def test_a_stage_on_two_threads_reports_the_failure_of_either():
    failing, healthy = ScriptedStage("stage"), ScriptedStage("stage")
    with run_supervisor(ScheduledStage(failing), ScheduledStage(healthy)) as supervisor:
        for stage, result in ((failing, UnavailableError("connection refused")), (healthy, True)):
            stage.wait_for_call()
            stage.finish_call(result)
            stage.wait_for_call()
        assert "connection refused" in supervisor.get_stage_statuses()["stage"] and not supervisor.is_ready()

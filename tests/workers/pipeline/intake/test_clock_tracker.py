"""Distinguishing clock offsets from backlogs. Times are minutes after `hl7.START`, on a manual clock."""

import pytest

from tests.support import hl7
from tocsin.common.clock import ArrivalTime, ManualClock
from tocsin.config.senders import SenderRegistry
from tocsin.config.settings import Settings
from tocsin.pipeline.intake.clock_tracker import ClockTracker
from tocsin.pipeline.intake.feed_statistics import FeedStatisticsBuffer
from tocsin.pipeline.intake.parsing import Origin, parse_hl7, parse_reference
from tocsin.store.feeds import load_feeds

SETTINGS = Settings(mode="live")
ORIGIN = Origin("topic/0/0", is_bus=True)


class FixedArrivalTime(ArrivalTime):
    def __init__(self, received, now):
        super().__init__(received)
        self._now = now

    def get_reference_time(self):
        return self._now


class TrackerHarness:
    def __init__(self, database):
        self._database, self._senders, self.clock = database, SenderRegistry(SETTINGS), ManualClock()
        self.tracker = ClockTracker(SETTINGS, database, self._senders, self.clock)

    def receive_batch(self, now, *sent, bus_time=None):
        """Process one batch with a message for each time in `sent`, and return whether each is classified as late."""
        self.clock.advance_to(now_s := hl7.get_time(now).timestamp())
        arrival = FixedArrivalTime(hl7.get_time(now if bus_time is None else bus_time).timestamp(), now_s)
        batch = [parse_hl7(hl7.build_results(time, heart_rate=70), ORIGIN, arrival, self._senders)[0] for time in sent]
        self.tracker.correct_times(batch)
        feed_statistics = FeedStatisticsBuffer(self._database, self.clock)
        feed_statistics.add_inputs(batch)
        feed_statistics.flush()
        times = (
            min(parsed_input.received, parsed_input.facts[0].sent - parsed_input.facts[0].clock_offset_s)
            for parsed_input in batch
        )
        return [now_s - time > SETTINGS.policy.lifecycle.catch_up_after_s for time in times]

    def receive_steadily(self, start, offset, minutes=3):
        return [self.receive_batch(now, now + offset)[0] for now in range(start, start + minutes)]

    def get_feed(self):
        with self._database.read() as transaction:
            return load_feeds(transaction, SETTINGS, self.clock.now())[0]


@pytest.fixture
def worker(database):
    return TrackerHarness(database)


@pytest.mark.parametrize(
    ("offset", "detail", "remedy"),
    [(-11, "11 min behind", "sender's clock"), (-300, "5 h behind", "`sources.LAB.timezone`")],
)
def test_slow_clock_is_never_late_and_is_reported(worker, offset, detail, remedy):
    assert worker.receive_steadily(0, offset) == [False] * 3
    feed = worker.get_feed()
    assert feed.clock_offset_s == offset * 60 and feed.bus_clock_offset_s == 0
    assert detail in feed.clock_warning.detail and remedy in feed.clock_warning.remedy


@pytest.mark.parametrize("offset", [0, -11, -300])
def test_engine_backlog_is_late_for_another_worker_too(database, worker, offset):
    worker.receive_steadily(0, offset)
    restarted_worker = TrackerHarness(database)
    # The engine releases two hours of messages over six minutes.
    late_flags = [restarted_worker.receive_batch(120 + age / 20, age + offset)[0] for age in range(3, 127)]
    assert all(late_flags[:110]) and not any(late_flags[-8:])
    assert restarted_worker.get_feed().clock_offset_s == offset * 60


def test_bus_backlog_is_late_and_changes_no_offset(worker):
    worker.receive_steadily(0, -11)
    assert all(worker.receive_batch(120 + time / 100, time - 11, bus_time=time)[0] for time in range(3, 100))
    assert (worker.get_feed().clock_offset_s, worker.get_feed().bus_clock_offset_s) == (-660, 0)


def test_backlog_of_a_new_sender_is_late_after_it_is_detected(worker):
    assert worker.receive_batch(120, 0, 15, 20) == [True, False, False]
    assert all(worker.receive_batch(120 + time / 100, time)[0] for time in range(35, 100, 5))


def test_resent_message_is_not_a_steady_offset(worker):
    worker.receive_steadily(0, 0)
    assert all(worker.receive_batch(now, 3)[0] for now in range(60, 70))


def test_estimate_tracks_clock_offset_changes(worker):
    worker.receive_steadily(0, 0)
    assert worker.receive_steadily(3, -300) == [True, False, False]
    assert worker.receive_steadily(6, -240) == [False] * 3
    assert worker.receive_steadily(9, 0) == [False] * 3
    assert worker.get_feed().clock_warning is None
    assert worker.receive_batch(100, 12) == [True]


def test_two_clocks_with_one_sender_name_are_both_estimated(worker):
    assert [worker.receive_batch(now, now, now - 30) for now in range(4)][1:] == [[False, False]] * 3


@pytest.mark.parametrize("message_offset", [0, -11])
def test_slow_producer_is_not_late(worker, message_offset):
    assert [worker.receive_batch(now, now + message_offset, bus_time=now - 11) for now in range(3)] == [[False]] * 3
    feed = worker.get_feed()
    assert (feed.clock_offset_s, feed.bus_clock_offset_s, feed.lag_s) == (message_offset * 60, -660, 0)
    assert "producer's clock" in feed.clock_warning.remedy


def test_study_from_a_slow_producer_gets_its_arrival_time(worker):
    worker.clock.advance_to(now := hl7.get_time(0).timestamp())
    parsed_input = parse_reference(b'{"location": "/images/1"}', ORIGIN, now - 660)
    worker.tracker.correct_times([parsed_input])
    assert parsed_input.received == parsed_input.facts[0].sent == now


def test_fast_clock_is_reported_with_its_remedy(worker):
    worker.receive_batch(0, 120)
    feed = worker.get_feed()
    assert feed.clock_offset_s == 7200 and feed.has_future_values
    assert "2 h ahead" in feed.clock_warning.detail and "dropped" in feed.clock_warning.detail
    assert "`timezone`" in feed.clock_warning.remedy and "`tocsin reprocess`" in feed.clock_warning.remedy
    worker.receive_steadily(1, 0, minutes=6)
    assert worker.get_feed().clock_warning is None

"""The injectable faults. Each reverts itself, and two faults never affect the same component at once."""

import os
import random
import resource
import signal
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from deploy.local.service import Service
from tests.chaos.cluster import LEASE_S, SESSION_TIMEOUT_S, Cluster, Process
from tests.chaos.triton_faults import fail_every_call
from tocsin_models.common.config import BUNDLED_RISK_WEIGHTS, ModelSources
from tocsin_models.risk.network import HIDDEN_SIZE
from tocsin_models.risk.predictor import Predictor

_FULL_DISK_FILE_LIMIT_BYTES = 40_000
_MAX_DETECTION_S = 90
_TRITON_ABORT_WAIT_S = 3
_BROKER_OUTAGE_S = 30
"""The controller moves a broker's partitions 9 s after its last heartbeat."""


def _kill_and_restart(*processes: Process) -> None:
    for process in processes:
        process.kill()
    for process in processes:
        process.start()
    for process in processes:
        process.wait_until_running()


def _pause_process(pid: int | None, seconds: float) -> None:
    assert pid
    os.kill(pid, signal.SIGSTOP)
    time.sleep(seconds)
    os.kill(pid, signal.SIGCONT)


def _drain_and_restart(process: Process, seconds: float) -> None:
    process.drain()
    time.sleep(seconds)
    process.start()
    process.wait_until_running()


def _restart_service(service: Service, *signals: signal.Signals, rng: random.Random) -> None:
    service.stop(rng.choice(signals))
    service.start()
    service.wait_until_ready()


def _restart_kafka(cluster: Cluster, rng: random.Random) -> None:
    if not cluster.other_brokers:
        _restart_service(cluster.kafka, signal.SIGKILL, signal.SIGTERM, rng=rng)
        return
    # The first broker is also the only controller.
    broker = rng.choice(cluster.other_brokers)
    broker.stop(signal.SIGKILL)
    time.sleep(_BROKER_OUTAGE_S)
    broker.start()
    broker.wait_until_ready()


def _pause_triton(cluster: Cluster, rng: random.Random) -> None:
    """On an overloaded machine, Triton's Python backend can abort as it resumes. A deployment would restart it."""
    _pause_process(cluster.triton.pid, rng.uniform(5, 10))
    time.sleep(_TRITON_ABORT_WAIT_S)
    cluster.triton.start()
    cluster.triton.wait_until_ready()


def _take_pager_down(cluster: Cluster, rng: random.Random) -> None:
    cluster.pager.is_down = True
    time.sleep(rng.uniform(3, 8))
    cluster.pager.is_down = False


def _simulate_full_disk(cluster: Cluster, rng: random.Random) -> None:
    """Set RLIMIT_FSIZE below the size of an image, so that the workers' writes fail as on a full disk."""
    for limit in (_FULL_DISK_FILE_LIMIT_BYTES, resource.RLIM_INFINITY):
        for worker in cluster.workers:
            resource.prlimit(worker.child.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        time.sleep(rng.uniform(4, 6) * (limit > 0))


def _fail_triton_calls(cluster: Cluster, rng: random.Random) -> None:
    """Fail calls until a worker's `/readyz` reports it, and then for several retries of each input."""
    with fail_every_call(cluster.triton):
        deadline = time.monotonic() + _MAX_DETECTION_S
        while not any("returned an error for the risk model" in worker.get_readiness() for worker in cluster.workers):
            if time.monotonic() > deadline:
                cluster.unreported_outage_count += 1
                break
            time.sleep(0.5)
        time.sleep(rng.uniform(6, 10))


def write_negated_model(path: Path) -> Path:
    """Write an equivalent risk model with a negated hidden state, which exposes state reused across an upgrade."""
    predictor = Predictor.load(BUNDLED_RISK_WEIGHTS)
    weights, gates, candidate = (
        dict(predictor.network.named_parameters()),
        slice(2 * HIDDEN_SIZE),
        slice(2 * HIDDEN_SIZE, None),
    )
    with torch.no_grad():
        for name in ("weight_ih_l0", "bias_ih_l0", "bias_hh_l0"):
            weights[f"recur.{name}"][candidate] *= -1
        weights["recur.weight_hh_l0"][gates] *= -1
        weights["read_out.weight"][:, -HIDDEN_SIZE:] *= -1
    predictor.save(path)
    return path


def _upgrade_model(cluster: Cluster, rng: random.Random) -> None:
    cluster.triton.sources = ModelSources(risk_weights=write_negated_model(cluster.directory / "upgraded.safetensors"))
    _restart_service(cluster.triton, signal.SIGTERM, rng=rng)


class Fault(NamedTuple):
    component: str
    weight: float
    inject: Callable[[Cluster, random.Random], None] = lambda *_: None


FAULTS = {
    "killed worker": Fault("workers", 12, lambda cluster, rng: _kill_and_restart(rng.choice(cluster.workers))),
    # Long enough to lose its leases and its partitions, and sometimes its open transactions.
    "paused worker": Fault(
        "workers",
        8,
        lambda cluster, rng: _pause_process(
            rng.choice(cluster.workers).child.pid, SESSION_TIMEOUT_S + rng.uniform(2, 6)
        ),
    ),
    "rebalance": Fault(
        "workers", 6, lambda cluster, rng: _drain_and_restart(rng.choice(cluster.workers), rng.random())
    ),
    "all workers killed": Fault("workers", 2, lambda cluster, _: _kill_and_restart(*cluster.workers)),
    "full image store": Fault("workers", 3, _simulate_full_disk),
    "killed relays": Fault("relays", 8, lambda cluster, _: _kill_and_restart(*cluster.relays)),
    "paused relay": Fault(
        "relays",
        8,
        lambda cluster, rng: _pause_process(rng.choice(cluster.relays).child.pid, LEASE_S + rng.uniform(1, 4)),
    ),
    "Kafka restart": Fault("kafka", 4, _restart_kafka),
    "PostgreSQL restart": Fault(
        "postgres", 6, lambda cluster, rng: _restart_service(cluster.postgres, signal.SIGQUIT, signal.SIGINT, rng=rng)
    ),
    "Triton restart": Fault(
        "triton", 2, lambda cluster, rng: _restart_service(cluster.triton, signal.SIGTERM, rng=rng)
    ),
    "hung Triton": Fault("triton", 4, _pause_triton),
    "failing Triton": Fault("triton", 3, _fail_triton_calls),
    "model upgrade": Fault("triton", 0, _upgrade_model),
    "dead destination": Fault("pager", 5, _take_pager_down),
    "oversized record": Fault("feed", 3),
    "compressed records": Fault("feed", 2),
    "poison inputs": Fault("feed", 1),
    "late image": Fault("feed", 3),
    "crashing image": Fault("feed", 3),
}


def build_schedule(count: int, seed: int, names: Sequence[str] = tuple(FAULTS)) -> list[str]:
    """Return `count` fault names: each of `names` at least once if they fit, with the one upgrade in the middle."""
    rng, random_names = random.Random(seed), [name for name in names if name != "model upgrade"]
    sampled = [*random_names, *rng.choices(random_names, [FAULTS[name].weight for name in random_names], k=count)]
    sampled = sampled[: count - len(names) + len(random_names)]
    rng.shuffle(sampled)
    return [*sampled[: count // 2], *{*names} - {*random_names}, *sampled[count // 2 :]]

"""`python -m tests.chaos run|soak`. Each starts its own servers, and exits with 1 if an invariant is violated."""

import json
import logging
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from deploy.local.stack import Stack
from tests.chaos import checker, running
from tests.chaos.bugs import BUGS
from tests.chaos.cluster import Cluster
from tests.chaos.evidence import Evidence
from tests.chaos.faults import build_schedule
from tests.chaos.feed import Feed
from tests.chaos.soak import run_soak as soak_for
from tests.chaos.triton_faults import enable_triton_faults

DATA_DIRECTORY = Path(__file__).resolve().parents[3] / "shared" / "data"
_MAX_MEMORY_RATIO = 1.05
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@contextmanager
def _run_stack(broker_count: int = 1) -> Iterator[Stack]:
    """Start the services. After a failure, their directory is kept for its logs."""
    logging.disable(logging.CRITICAL)
    stack = Stack(Path(tempfile.mkdtemp(prefix="tocsin-chaos-")), broker_count=broker_count)
    typer.echo(f"Logs are in {stack.root_directory}", err=True)
    try:
        stack.start()
        yield stack
    finally:
        stack.stop()
    stack.postgres.remove_data()
    shutil.rmtree(stack.root_directory)


def _print_report(evidence: Evidence, violations: Counter[str], **metrics: object) -> None:
    outcomes = dict(evidence.fetch_rows("SELECT outcome, count(*) FROM inputs GROUP BY outcome"))
    ((alert_count,),) = evidence.fetch_rows("SELECT count(*) FROM alerts")
    transports = Counter(transport for transport, *_ in evidence.sent)
    dead_letters = dict(evidence.fetch_rows("SELECT stage, count(*) FROM dead_letters GROUP BY stage ORDER BY stage"))
    counts = {
        "sent": transports,
        "outcomes": outcomes,
        "dead_letters": dead_letters,
        "alerts": alert_count,
        "pages": len(set(evidence.paged)),
    }
    print(json.dumps({**metrics, **counts, "breaches": violations}))
    if violations:
        raise typer.Exit(1)


def _run_baseline(rounds: list[running.Round]) -> checker.FinalState:
    with (
        _run_stack() as stack,
        closing(Cluster(stack.services, stack.root_directory / "baseline", workers=1, relays=1)) as cluster,
    ):
        return checker.read_final_state(running.run_rounds(cluster, rounds, seed=None))


@app.command()
def run(
    messages: Annotated[int, typer.Option(min=100)] = 1_000_000,
    faults: Annotated[int, typer.Option(min=1)] = 200,
    seed: int = 0,
    brokers: Annotated[int, typer.Option(min=1, help="With more than one, each Kafka fault kills one of them.")] = 1,
    bug: Annotated[list[str] | None, typer.Option(help=f"Inject one of: {', '.join(BUGS)}.")] = None,
) -> None:
    """Run one feed with and without faults, and compare. The seed fixes the feed and the faults, not their timing."""
    if not {*(bug or ())} <= BUGS.keys():
        raise typer.BadParameter(f"--bug must be one of {', '.join(BUGS)}")
    fault_names = build_schedule(faults, seed)
    rounds = running.build_rounds(Feed(DATA_DIRECTORY, messages, seed), fault_names)
    with _run_stack(brokers) as stack, ThreadPoolExecutor(1) as executor:
        baseline = executor.submit(_run_baseline, rounds)
        started_at = time.monotonic()
        with closing(
            Cluster(stack.services, stack.root_directory / "faulted", workers=3, relays=2, bugs=bug or ())
        ) as cluster:
            cluster.other_brokers = stack.other_brokers
            faulted = running.run_rounds(cluster, rounds, seed)
        seconds = round(time.monotonic() - started_at)
        violations = checker.count_violations(faulted) + Counter(
            checker.find_differences(checker.read_final_state(faulted), baseline.result())
        )
        _print_report(
            faulted, violations, seconds=seconds, faults=Counter(fault_names), errors=cluster.count_unexpected_errors()
        )


@app.command()
def soak(
    minutes: Annotated[int, typer.Option(min=1)] = 30, per_second: Annotated[int, typer.Option(min=1)] = 100
) -> None:
    """Memory must grow by less than 5% after the first third."""
    feed = Feed(DATA_DIRECTORY, minutes * 60 * per_second, seed=0)
    with (
        _run_stack() as stack,
        closing(Cluster(stack.services, stack.root_directory / "soak", workers=1, relays=1)) as cluster,
    ):
        evidence, megabytes = soak_for(cluster, feed, minutes * 60)
        memory_violations = Counter(["memory grew"] * (megabytes[-1] > _MAX_MEMORY_RATIO * megabytes[2]))
        _print_report(evidence, checker.count_violations(evidence) + memory_violations, megabytes=megabytes)


with enable_triton_faults():
    app()

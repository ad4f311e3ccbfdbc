"""Checks of the database, the message bus and the models."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any

from tocsin.adapters.inference.base import Inference
from tocsin.adapters.inference.factory import create_inference
from tocsin.adapters.inference.imaging import FindingScorer, create_image_client
from tocsin.adapters.inference.probes import probe_model
from tocsin.adapters.inference.risk import fetch_model_metadata
from tocsin.common.errors import SetupError, UnavailableError
from tocsin.config.settings import Settings
from tocsin.domain.patients.risk_heads import select_heads
from tocsin.domain.policy.model import Policy
from tocsin.pipeline.model_monitoring.coverage import describe_unserved_risks
from tocsin.pipeline.problems import find_clock_problems, find_settings_problems, find_work_problems
from tocsin.store import schema_version
from tocsin.store.audit_key import find_key, get_audit_directory, has_stored_key
from tocsin.store.database import PRIVILEGES_REMEDY, Database, MissingPrivilegeError
from tocsin.store.diagnostics import find_missing_privileges, load_diagnostics, parse_connection_security
from tocsin.store.feeds import load_feeds
from tocsin.store.outbox import load_parked
from tocsin.store.write_probe import probe_write
from tocsin.tools.doctor.result import CheckResult, is_loopback, run_probe
from tocsin_schemas.tensors import IMAGING, IMAGING_CANDIDATE, MODELS

_INSECURE_TRANSPORT_DETAIL = "PHI is sent over the network unencrypted, or without server authentication"


def _check_audit_key(database: Database, settings: Settings) -> CheckResult:
    directory = get_audit_directory(database, settings)
    with database.read() as transaction:
        if has_stored_key(transaction):
            detail = "it is in the database, so anyone with read access to that can link audit rows to patients"
            return CheckResult("audit_key", "warning", detail, "run `tocsin audit move-key`")
        try:
            key = find_key(transaction, settings, directory)
        except SetupError as error:
            return CheckResult("audit_key", "fault", str(error), "see Audit key in docs/deployment.md")
    if settings.audit_key:
        return CheckResult("audit_key", "ok", "from the settings")
    detail = f"in {key.path}" if key else f"the first worker generates it in {directory}"
    if database.engine.name == "sqlite":
        return CheckResult("audit_key", "ok", detail)
    return CheckResult("audit_key", "warning", f"{detail}, on this host only", "set audit_key to that file's content")


def _check_database_state(database: Database, settings: Settings) -> Iterator[CheckResult]:
    if missing_privileges := find_missing_privileges(database):
        grants = "; ".join(f"{privilege} on {', '.join(names)}" for privilege, names in missing_privileges.items())
        yield CheckResult("database privileges", "fault", f"the role lacks {grants}", PRIVILEGES_REMEDY)
        return
    yield _check_audit_key(database, settings)
    diagnostics = load_diagnostics(database)
    with database.read() as transaction:
        parked_count = len(load_parked(transaction))
        problems = find_work_problems(transaction) + find_clock_problems(load_feeds(transaction, settings, time.time()))
        problems += find_settings_problems(transaction)
    try:
        probe_write(database)
    except UnavailableError as error:
        remedy = "free disk space, or restore write access to `database`"
        yield CheckResult("database writes", "fault", str(error), remedy)
    for problem in problems:
        yield CheckResult(problem.check, "fault" if problem.is_error else "warning", problem.detail, problem.remedy)
    if not diagnostics.has_audit_triggers:
        remedy = "run `tocsin audit verify`, and restore the triggers on audit and seals from a backup"
        yield CheckResult("audit trail", "fault", "the append-only triggers are missing or disabled", remedy)
    if not diagnostics.is_durable:
        detail = "commits are not durable, so a crash would lose data"
        yield CheckResult("database", "fault", detail, "turn fsync and synchronous_commit on")
    if diagnostics.quarantined_count:
        detail = f"{diagnostics.quarantined_count} inputs are quarantined"
        yield CheckResult("quarantine", "warning", detail, "see `tocsin quarantine list`")
    if parked_count:
        yield CheckResult("outbox", "warning", f"{parked_count} events were rejected", "see `tocsin outbox list`")


def check_database(settings: Settings) -> Iterator[CheckResult]:
    database_url = settings.database.get_secret_value()
    try:
        with closing(schema_version.open_database(database_url, create=False)) as database:
            yield CheckResult("database", "ok", f"{database.engine.name}, revision {schema_version.REVISIONS[-1]}")
            yield from _check_database_state(database, settings)
    except MissingPrivilegeError as error:
        detail, _, remedy = str(error).rpartition("; ")
        yield CheckResult("database privileges", "fault", detail, remedy)
    except UnavailableError as error:
        remedy = "start PostgreSQL, or fix the host and authentication credentials in `database`"
        yield CheckResult("database", "fault", str(error), remedy)
    except SetupError as error:
        yield CheckResult("database", "fault", str(error), "check `database`, then run `tocsin db upgrade`")
    else:
        host, is_tls_verified = parse_connection_security(database_url)
        if host and not is_loopback(host) and not is_tls_verified:
            remedy = "add ?sslmode=verify-full to `database`"
            yield CheckResult("database", "warning", _INSECURE_TRANSPORT_DETAIL, remedy)


def _check_topic(admin_client: Any, topic: str, required_configs: Mapping[str, int]) -> CheckResult:
    """Each value of `required_configs` is a minimum, except that a negative one (unlimited) must match exactly."""
    from kafka.admin import ConfigResource

    check, partitions = f"topic {topic}", admin_client.describe_topics([topic])[0]["partitions"]
    configs = admin_client.describe_configs([ConfigResource("TOPIC", topic)], config_filter="all")["topic"][topic]
    if any(partition["leader_id"] < 0 for partition in partitions):
        return CheckResult(check, "fault", "a partition has no leader", "start the brokers that host its replicas")
    for key, required in required_configs.items():
        if (actual := int(configs[key]["value"])) != required and (actual < required or required < 0):
            return CheckResult(check, "fault", f"{key} is {actual}", f"set the topic's {key} to {required}")
    if "compact" in configs["cleanup.policy"]["value"]:
        detail = "log compaction is enabled, which drops records"
        return CheckResult(check, "fault", detail, "set the topic's cleanup.policy to delete")
    replication_factor = min(len(partition["replica_nodes"]) for partition in partitions)
    detail = f"{len(partitions)} partitions, replication factor {replication_factor}"
    if replication_factor < 2 or int(configs["min.insync.replicas"]["value"]) < 2:
        remedy = "in production, use replication factor 3 and min.insync.replicas 2"
        return CheckResult(check, "warning", f"{detail}: one broker failure can lose records", remedy)
    return CheckResult(check, "ok", detail)


def check_kafka(settings: Settings) -> Iterator[CheckResult]:
    if not settings.kafka.servers:
        yield CheckResult("bus", "ok", "embedded in the database, because kafka.servers is not set")
        return
    from tocsin.adapters.bus.kafka import KafkaBus

    try:
        bus, topics = KafkaBus(settings), settings.topics
        with bus.open_admin_client() as admin_client:
            existing_topics = set(admin_client.list_topics())
            yield CheckResult("Kafka", "ok", settings.kafka.servers)
            for topic in (*topics.input_topics, *topics.output_topics.values(), topics.audit):
                if topic in existing_topics:
                    yield _check_topic(admin_client, topic, bus.get_topic_configs(topic))
                else:
                    detail = "the topic does not exist, or this user is not authorised to list it"
                    remedy = "create the topic, or let the worker create it on first use"
                    yield CheckResult(f"topic {topic}", "warning", detail, remedy)
    except (SetupError, UnavailableError) as error:
        remedy = "start Kafka, or fix kafka.servers, kafka.tls and the authentication settings in kafka.sasl"
        yield CheckResult("Kafka", "fault", str(error), remedy)
    if not settings.kafka.tls and not all(map(is_loopback, settings.kafka.servers.split(","))):
        yield CheckResult("Kafka", "warning", _INSECURE_TRANSPORT_DETAIL, "set kafka.tls")


def _check_thresholds(inference: Inference, model_versions: Mapping[str, str], policy: Policy) -> Iterator[CheckResult]:
    stale_findings = [
        name for name, rule in policy.findings.items() if rule.get_threshold(name, model_versions.get("film")).is_stale
    ]
    if "film" in model_versions and stale_findings:
        detail = (
            f"{', '.join(stale_findings)}: calibrated for another chest X-ray model or other prompts, "
            "so their alerts stay in shadow mode"
        )
        yield CheckResult("film thresholds", "fault", detail, "run `tocsin calibrate imaging`")
    if "film" in model_versions:
        for message in FindingScorer(create_image_client(inference), policy.findings).describe_refusals():
            remedy = "reword the prompt, disable the finding, or train a model on reports that name it"
            yield CheckResult("film findings", "fault", message, remedy)
    if notes_version := model_versions.get("notes"):
        for name, complication in policy.complications.items():
            if complication.is_stale(notes_version):
                detail = f"{name}: calibrated for another model or other prompts, so its alerts stay in shadow mode"
                yield CheckResult("complications", "fault", detail, "run `tocsin calibrate complications`")
            elif complication.calibrated and complication.made_for is None:
                detail = f"{name}: set to calibrated without a validation, so it pages whatever the model"
                yield CheckResult("complications", "warning", detail, "run `tocsin calibrate complications`")
    if "risk" in model_versions:
        for message in describe_unserved_risks(inference, policy):
            yield CheckResult("risk thresholds", "fault", *message.split("; ", 1))
        versions = select_heads(fetch_model_metadata(inference), policy.promoted_risk_model).versions_by_outcome
        for name, rule in policy.risks.items():
            if name in versions and rule.made_for not in (None, versions[name]):
                detail = f"{name}: calibrated for model version {rule.made_for}, so its alerts stay in shadow mode"
                yield CheckResult("risk thresholds", "fault", detail, "run `tocsin calibrate risk`")


def check_models(settings: Settings) -> Iterator[CheckResult]:
    triton = settings.triton
    try:
        inference = create_inference(settings)
    except SetupError as error:
        yield CheckResult("Triton", "fault", str(error), "fix triton.tls")
        return
    remedy = (
        "start Triton on this version's `tocsin models export`, check its log, or fix triton.url and triton.tls"
        if triton.url
        else "fix the `models` settings, or set triton.url; for an offline site, see `tocsin models pull`"
    )
    results = {
        name: run_probe(f"model {name}", partial(probe_model, inference, model), remedy)
        for name, model in (MODELS | {IMAGING_CANDIDATE.name: IMAGING_CANDIDATE}).items()
        if name in MODELS or settings.models.imaging_candidate
    }
    yield from results.values()
    if runtime := inference.get_runtime(IMAGING):
        yield CheckResult("film runtime", "ok", ", ".join(runtime))
    model_versions = {name: result.detail for name, result in results.items() if result.status == "ok"}
    yield from _check_thresholds(inference, model_versions, settings.policy)
    if triton.url and not triton.tls and not is_loopback(triton.url):
        yield CheckResult("Triton", "warning", _INSECURE_TRANSPORT_DETAIL, "set triton.tls")

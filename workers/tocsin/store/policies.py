"""Stores version policy under the version that audit rows refer to."""

import json

from sqlalchemy import select

from tocsin.domain.policy.model import Policy
from tocsin.store.database import Transaction
from tocsin.store.tables import policies


def save_policy(transaction: Transaction, policy: Policy) -> None:
    """Store the complete `policy` under its own version and under the version of version unit's policy."""
    body = json.dumps(policy.dump_settings()).encode()
    versions = sorted({variant.policy_version for variant in (policy, *policy.unit_policies.values())})
    transaction.execute_many(
        transaction.upsert(policies).on_conflict_do_nothing(),
        [{"version": version, "body": body} for version in versions],
    )


def load_policy(transaction: Transaction, version: str) -> Policy | None:
    bodies = transaction.fetch_column(select(policies.c.body).where(policies.c.version == version))
    return Policy.from_complete(json.loads(bodies[0])) if bodies else None

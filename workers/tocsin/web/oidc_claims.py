"""Maps the claims of an ID token and a UserInfo response to a user."""

from collections.abc import Mapping, Sequence
from typing import Any

from tocsin.config.settings import OidcSettings
from tocsin.web.tokens import ROLES, User


def find_claim(claims: object, path: str) -> Any:
    """Return the claim at the dotted `path`, or None. A name may itself contain dots, as a URL or client id does."""
    if not isinstance(claims, Mapping):
        return None
    if path in claims:
        return claims[path]
    nested_values = (
        find_claim(value, path.removeprefix(f"{name}."))
        for name, value in claims.items()
        if path.startswith(f"{name}.")
    )
    return next((value for value in nested_values if value is not None), None)


def _read_groups(claims: Mapping[str, Any], path: str) -> list[Any]:
    """The claim may be one string, a list, or an object with the groups as its keys."""
    value = find_claim(claims, path)
    return list(value) if isinstance(value, list | Mapping) else [value]


def resolve_user(claim_sets: Sequence[Mapping[str, Any]], oidc: OidcSettings) -> User | None:
    """Return the user with the highest role in any of `claim_sets`, or None. The first set is the ID token's."""
    groups = [group for claims in claim_sets for group in _read_groups(claims, oidc.roles_claim)]
    if not (roles := [role for group, role in oidc.roles.items() if group in groups]):
        return None
    names = (find_claim(claims, oidc.name_claim) for claims in claim_sets)
    return User(str(next(filter(None, names), claim_sets[0]["sub"])), max(roles, key=ROLES.index))

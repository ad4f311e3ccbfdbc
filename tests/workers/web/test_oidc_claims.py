import pytest

from tocsin.config.settings import OidcSettings
from tocsin.web.oidc_claims import resolve_user


@pytest.mark.parametrize(
    ("roles_claim", "claims", "expected_role"),
    [
        ("groups", {"groups": "icu"}, "clinician"),
        ("groups", {"groups": "icu-visitors"}, None),
        ("groups", {"groups": 7}, None),
        ("groups", {"groups": [{"name": "icu"}, "staff"]}, "viewer"),
        ("realm_access.roles", {"realm_access": {"roles": ["staff", "icu"]}}, "clinician"),
        ("realm_access.roles", {"realm_access": ["icu"], "roles": ["icu"]}, None),
        (
            "resource_access.board.gh.roles",
            {"resource_access": {"board": {}, "board.gh": {"roles": ["icu"]}}},
            "clinician",
        ),
        ("resource_access.tocsin.roles", {"resource_access": {"other": {"roles": ["icu"]}}}, None),
        ("https://example.org/roles", {"https://example.org/roles": ["icu"]}, "clinician"),
        ("project:roles", {"project:roles": {"icu": {"1": "example.org"}}}, "clinician"),
    ],
)
def test_roles_claim_is_read_from_either_claim_set(roles_claim, claims, expected_role):
    roles = {"icu": "clinician", "staff": "viewer"}
    oidc = OidcSettings(issuer="https://example.org", client_id="tocsin", roles_claim=roles_claim, roles=roles)
    for claim_sets in ([{"sub": "u1"} | claims, {}], [{"sub": "u1"}, claims]):
        user = resolve_user(claim_sets, oidc)
        assert (user and (user.name, user.role)) == (expected_role and ("u1", expected_role))

"""The names of the conditions that a policy can raise an alert for."""

from tocsin.domain.alerts.bleeding import BLEEDING
from tocsin.domain.alerts.organ_failure import SOFA
from tocsin.domain.alerts.oxygenation import WORSENING_OXYGENATION
from tocsin.domain.alerts.tamponade import TAMPONADE
from tocsin.domain.alerts.value_signals import KDIGO
from tocsin.domain.alerts.vasopressors import VASOPRESSOR_ESCALATION
from tocsin.domain.policy.defaults import DEFAULTS
from tocsin.domain.policy.model import Policy


def list_conditions(policy: Policy) -> set[str]:
    """Return the conditions that `policy` can raise on any unit, and the default ones that it disables."""
    conditions = {"news2", KDIGO, BLEEDING, SOFA, TAMPONADE, VASOPRESSOR_ESCALATION, WORSENING_OXYGENATION}
    for unit_policy in (policy, *policy.unit_policies.values()):
        for kind, defaults in DEFAULTS.items():
            prefix = "critical_" if kind == "critical_values" else ""
            conditions.update(prefix + name for name in (*defaults, *getattr(unit_policy, kind)))
    return conditions

"""The settings of a backtest's candidate: a file's keys on top of the site's settings."""

from pathlib import Path

from pydantic import ValidationError

from tocsin.common.config_model import deep_merge
from tocsin.common.errors import SetupError, format_validation_error
from tocsin.config.settings import Settings, read_settings_file
from tocsin.domain.policy.model import Policy
from tocsin_models.common.config import ModelSources


def load_candidate(path: Path, settings: Settings) -> tuple[Settings, list[str]]:
    """Return the candidate, and the settings in `path` that a backtest cannot apply. `path` overrides variables too."""
    values = read_settings_file(path)
    policy_values = {key: values.pop(key) for key in list(values) if key in Policy.model_fields}
    model_values = values.pop("models", {})
    if unknown_keys := sorted(values.keys() - Settings.model_fields.keys()):
        raise SetupError(f"invalid settings in {path}: {', '.join(unknown_keys)}: unknown setting")
    try:
        policy = Policy.model_validate(deep_merge(settings.policy.dump_settings(), policy_values))
        models = ModelSources.model_validate(deep_merge(settings.models.model_dump(), model_values))
    except ValidationError as error:
        raise SetupError(f"invalid settings in {path}: {format_validation_error(error)}") from None
    return settings.model_copy(update={"policy": policy, "models": models}), sorted(values)

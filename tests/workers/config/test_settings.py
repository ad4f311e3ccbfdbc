import re

import pytest

from tests.support.paths import ROOT
from tocsin.common.errors import SetupError
from tocsin.config.settings import load_settings


@pytest.fixture
def load_toml(tmp_path):
    def load_text(text, encoding="utf-8"):
        (tmp_path / "site.toml").write_text(text, encoding=encoding)
        return load_settings(tmp_path / "site.toml")

    return load_text


def test_environment_variables_override_individual_file_keys(load_toml, monkeypatch):
    monkeypatch.setenv("TOCSIN_KAFKA__GROUP", "other")
    kafka = load_toml('[kafka]\r\nservers = "broker:9092"\r\ngroup = "mine"', "utf-8-sig").kafka
    assert (kafka.servers, kafka.group) == ("broker:9092", "other")


def test_changing_one_condition_keeps_the_others_and_changes_the_policy_version(load_toml):
    default_settings = load_toml("")
    changed_settings = load_toml(
        "findings.mass = {}\nfindings.edema.enabled = false\nfindings.pneumothorax.threshold = 0.9"
    )
    assert changed_settings.policy.findings.keys() == default_settings.policy.findings.keys() - {"edema"} | {"mass"}
    assert changed_settings.policy.findings["pneumothorax"].priority == "critical"
    assert (
        changed_settings.policy.policy_version
        != default_settings.policy.policy_version
        == load_toml("http.port = 1").policy.policy_version
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time_zone = 1", "time_zone: no such key"),
        ('sources.A.charset = "klingon"', "sources.A.charset"),
        ("critical_values.kalium.high = 1", "kalium"),
        ("risks.sepsis.clear_below = 0.9", "clear_below"),
        ('databse = "postgresql://me:hunter2@db"', "databse"),
        ("mode = live", "line 1"),
    ],
)
def test_validation_error_contains_the_key_but_not_the_value(load_toml, text, message):
    with pytest.raises(SetupError, match=message) as raised:
        load_toml(text)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("page", ["imaging", "complications", "summaries", "board", "deployment"])
def test_toml_example_in_docs_page_loads(load_toml, monkeypatch, page):
    if page == "deployment":
        monkeypatch.setenv("TOCSIN_KAFKA__SASL__PASSWORD", "hunter2")
    (example,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(), re.S)
    assert load_toml(example).policy.mode == "shadow"


def test_toml_examples_in_connecting_docs_load(load_toml, monkeypatch, tmp_path):
    *examples, live_example = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "connecting.md").read_text(), re.S)
    assert load_toml(examples[1]).listeners.mllp.tls.key == tmp_path / "tocsin.key"
    assert all(load_toml(example).policy.mode == "shadow" for example in examples)
    monkeypatch.setenv("TOCSIN_DESTINATIONS__PAGER__SECRET", "A" * 44)
    assert list(load_toml(live_example).live_destinations) == ["ehr", "pacs", "fhir", "pager"]

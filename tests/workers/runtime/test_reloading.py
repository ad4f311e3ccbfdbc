from contextlib import closing
from functools import partial

import pytest

from tests.support import hl7
from tests.support.commands import wait_until
from tocsin.adapters.bus.base import ProducerRecord
from tocsin.adapters.bus.database import DatabaseBus
from tocsin.config.settings import load_settings
from tocsin.pipeline.context import PipelineContext
from tocsin.pipeline.problems import find_settings_problems
from tocsin.runtime.child_process import ChildProcess
from tocsin.runtime.reloading import SettingsReloader, SettingsSource
from tocsin.store.charts import load_labs
from tocsin.store.workers import load_worker_statuses


@pytest.fixture
def reloader(tmp_path, database, database_url, inference):
    (tmp_path / "codes.csv").write_text("code,maps_to\n")
    (tmp_path / "included.toml").write_text("")
    path = tmp_path / "site.toml"
    path.write_text(f'database = "{database_url}"\ninclude = ["included.toml"]\ncode_map = "codes.csv"\n')
    context = PipelineContext.from_settings(load_settings(path), database, inference)
    return SettingsReloader(context, SettingsSource(path, partial(load_settings, path)), ["risk"])


def poll_files(reloader, poll_count=2):
    for _ in range(poll_count):
        reloader.process_batch()
    with reloader.get_context().database.read() as transaction:
        return [problem.detail for problem in find_settings_problems(transaction)]


def test_only_a_complete_and_valid_change_to_an_included_file_is_applied(reloader, tmp_path, database):
    initial_context, path = reloader.get_context(), tmp_path / "included.toml"
    assert poll_files(reloader) == []
    for text, expected_detail in (("prior_film_days = ", "not valid TOML"), ("prior_flim_days = 3", "prior_flim_days")):
        path.write_text(text)
        assert expected_detail in poll_files(reloader)[0]
    path.unlink()
    assert "cannot read" in poll_files(reloader)[0]
    path.write_text("prior_film_days = 3")
    assert poll_files(reloader, poll_count=1) and reloader.get_context() is initial_context
    assert poll_files(reloader) == [] and reloader.get_context().settings.policy.prior_film_days == 3
    reloader.close()
    with database.read() as transaction:
        assert load_worker_statuses(transaction) == []


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_child_process_gets_the_new_code_map_from_its_parent(reloader, tmp_path, database):
    def load_values():
        with database.read() as transaction:
            return load_labs(transaction, ["GH/1"])

    with closing(ChildProcess(1, reloader.get_context, ["intake"])) as child:
        child.process_batch()
        (tmp_path / "codes.csv").write_text("code,maps_to\nK,potassium\n")
        poll_files(reloader)
        (tmp_path / "codes.csv").unlink()
        child.process_batch()
        # The batch that is in progress still has the previous code map, so the message is sent until it is read.
        minutes = iter(range(1000))

        def send_and_load():
            message = hl7.build_oru("OBX|1|NM|K^^L||4|mmol/L|||||F", minutes=next(minutes))
            DatabaseBus(database).publish([ProducerRecord("tocsin.hl7", None, message)])
            return load_values()

        assert wait_until(send_and_load)[0].observations[0].name == "potassium"

import gc
import os
from contextlib import closing

import pytest
import trustme
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from hypothesis import HealthCheck, Phase
from hypothesis import settings as hypothesis_settings

from deploy.local.kafka import Kafka
from deploy.local.postgres import Postgres
from deploy.local.triton import Triton
from tests.support.databases import open_test_database
from tests.support.fork_server import enable_fork_server
from tests.support.harness import PipelineHarness
from tests.support.paths import SHARED_DATA_DIRECTORY
from tests.support.requirements import skip_or_fail
from tests.support.scheduling import group_and_sort_items
from tests.support.services import run_test_service
from tocsin.adapters.inference.base import ModelUnavailable
from tocsin.adapters.inference.local import LocalInference
from tocsin_models.common.config import ModelSources
from tocsin_schemas.tensors import IMAGING, NOTES

hypothesis_settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.explicit, Phase.generate],
)
hypothesis_settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("TOCSIN_")]:
    del os.environ[name]

# As in `tocsin.cli.main`.
gc.set_threshold(200_000)
enable_fork_server()


# xdist reads the groups in its own implementation of this hook.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    group_and_sort_items(items)
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def state_directory(tmp_path_factory):
    """Keeps the generated audit keys of PostgreSQL databases out of the user's home directory."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def kafka(tmp_path_factory, certificates):
    with run_test_service(Kafka, tmp_path_factory, certificates) as service:
        yield service


@pytest.fixture(scope="session")
def postgres(tmp_path_factory, certificates):
    with run_test_service(Postgres, tmp_path_factory, certificates) as service:
        yield service


@pytest.fixture(scope="session")
def triton(tmp_path_factory, backbones):
    with run_test_service(Triton, tmp_path_factory) as service:
        yield service


@pytest.fixture(scope="module")
def secured_triton(tmp_path_factory, certificates):
    with run_test_service(Triton, tmp_path_factory, certificates, only_model="risk") as service:
        yield service


@pytest.fixture(scope="session")
def inference():
    return LocalInference(ModelSources())


@pytest.fixture(scope="session")
def backbones(inference):
    try:
        inference.check_ready(IMAGING)
        inference.check_ready(NOTES)
    except ModelUnavailable as error:
        skip_or_fail(f"{error}; connect to huggingface.co once to download it")


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA_DIRECTORY.is_dir():
        skip_or_fail("the public data is not in ../shared/data")
    return SHARED_DATA_DIRECTORY


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").create_database()
    return f"sqlite:///{tmp_path}/tocsin.db"


@pytest.fixture
def database(database_url):
    with closing(open_test_database(database_url)) as database:
        yield database


@pytest.fixture
def create_harness(tmp_path, inference):
    harnesses = []

    def create_and_track(url=None, inference=inference, **settings):
        directory = tmp_path / f"harness-{len(harnesses)}"
        directory.mkdir()
        harnesses.append(PipelineHarness(directory, url or f"sqlite:///{directory}/tocsin.db", inference, settings))
        return harnesses[-1]

    yield create_and_track
    for harness in harnesses:
        harness.close()


@pytest.fixture
def harness(create_harness):
    return create_harness()


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A CA, and a certificate for 127.0.0.1 that is valid for both server and client."""
    directory, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(directory / "ca")
    certificate.cert_chain_pems[0].write_to_path(directory / "certificate")
    # Kafka reads only PKCS #8.
    key = load_pem_private_key(certificate.private_key_pem.bytes(), None)
    (directory / "key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return {name: directory / name for name in ("ca", "certificate", "key")}

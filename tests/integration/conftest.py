from contextlib import ExitStack

import pytest

from deploy.local.triton import Triton
from tests.chaos.triton_faults import enable_triton_faults
from tests.support.deployment import Deployment
from tests.support.services import run_test_service


@pytest.fixture(scope="session")
def faulty_triton(tmp_path_factory, backbones):
    """A server that fails on poison inputs and on request. The chaos run upgrades it to an equivalent risk model."""
    with ExitStack() as stack:
        with enable_triton_faults():
            server = stack.enter_context(run_test_service(Triton, tmp_path_factory))
        yield server


@pytest.fixture
def create_deployment(tmp_path, kafka, postgres, triton):
    deployments = []

    def create_and_track(extra_settings=""):
        deployments.append(
            Deployment(tmp_path / f"deployment-{len(deployments)}", kafka, postgres, triton, extra_settings)
        )
        return deployments[-1]

    yield create_and_track
    for deployment in deployments:
        deployment.close()

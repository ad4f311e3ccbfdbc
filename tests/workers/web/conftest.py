from contextlib import closing

import pytest

from tests.support.board import RunningBoard
from tests.support.browser import launch_browser, open_page
from tests.support.provider import run_oidc_provider


@pytest.fixture(scope="package")
def oidc_issuer():
    with run_oidc_provider() as issuer:
        yield issuer


@pytest.fixture(scope="package")
def board(tmp_path_factory, backbones, oidc_issuer):
    settings = f"""findings.effusion.threshold = 0.00001
units.HOSPICE.comfort_care = true
sources.PUMPS.silent_after_s = 1
[board.oidc]
issuer = "{oidc_issuer}"
client_id = "tocsin"
client_secret = "secret"
roles = {{ icu = "clinician", staff = "viewer" }}"""
    with closing(RunningBoard(tmp_path_factory.mktemp("board"), settings)) as running_board:
        yield running_board


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as chromium:
        yield chromium


@pytest.fixture
def page(board, browser):
    """Signed in as the clinician "nurse". `page.goto` takes a path."""
    with open_page(browser, board.url, board.issue_token()) as signed_in_page:
        yield signed_in_page

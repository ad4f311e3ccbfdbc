import pytest

from tocsin_models.common.config import ModelSources
from tocsin_models.complications.model import NotesModel


@pytest.fixture(scope="session")
def notes_model(backbones):
    return NotesModel(ModelSources())

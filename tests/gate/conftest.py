import pytest

from tests.gate.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    made = Project(tmp_path.resolve() / "checkout")
    monkeypatch.chdir(made.folder)
    return made

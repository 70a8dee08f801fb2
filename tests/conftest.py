import os
import tempfile
from functools import partial

import pytest

from bcare import paths

CORRECTOR = paths.HOME / "tests" / "formats" / "1" / "corrector"
T5 = "google/flan-t5-small"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def downloads():
    """Source files and int8 conversions are slow to get, so all tests share the user's."""
    folder = paths.work()
    for name in ("sources", "int8"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    return folder


@pytest.fixture
def execute_notebook():
    """papermill's own, with a kernel that cannot lose its ports to another job's."""
    import papermill
    from traitlets.config import Config

    with tempfile.TemporaryDirectory(dir="/tmp" if os.name == "posix" else None) as folder:
        sockets = {"transport": "ipc", "ip": f"{folder}/kernel"} if os.name == "posix" else {}
        yield partial(papermill.execute_notebook, config=Config(KernelManager=sockets))


@pytest.fixture(autouse=True)
def work(downloads, tmp_path, monkeypatch):
    """Every test starts with no cached call and no table of its own."""
    folder = tmp_path / "work"
    folder.mkdir()
    for name in ("sources", "int8"):
        (folder / name).symlink_to(downloads / name, target_is_directory=True)
    monkeypatch.setenv("BCARE_WORK", os.fspath(folder))
    monkeypatch.delenv("BCARE_PRECISION", raising=False)
    return folder

"""What leaves the machine for a local model, against a stand-in for the hub on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest

from bcare import UserError
from bcare.inference import calls, models, prompts
from bcare.inference.backends import checkpoints

pytestmark = pytest.mark.slow
SWITCHES = ["ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"]
COMMIT = "a" * 40


@pytest.mark.parametrize(("given", "expected"), [({}, "1 1"), ({SWITCHES[0]: "0"}, "0 1")])
def test_telemetry_is_off_before_its_library_loads_unless_the_user_says(given, expected):
    # The finder ends the process at the first import of either, so neither ever starts.
    code = f"""
import os, sys
class Finder:
    def find_spec(self, name, *rest):
        if name in ("onnxruntime", "huggingface_hub"):
            print(*map(os.environ.get, {SWITCHES}), flush=True)
            os._exit(0)
sys.meta_path.insert(0, Finder())
import bcare.inference.backends.deberta
"""
    unset = {name: value for name, value in os.environ.items() if name not in SWITCHES}
    run = subprocess.run([sys.executable, "-c", code], env=unset | given, capture_output=True)
    assert run.stdout.decode().strip() == expected


@pytest.fixture
def silent_hub(tmp_path, monkeypatch):
    """A hub that takes connections and never answers, and an empty folder for its downloads."""
    from huggingface_hub import constants

    with socket.create_server(("127.0.0.1", 0)) as hub:
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{hub.getsockname()[1]}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(checkpoints, "HUB_TIMEOUT", 0.2)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        hub.setblocking(False)
        yield hub


def downloaded(tmp_path, name):
    import tiny

    repository = tmp_path / "hub" / f"models--us--{name}"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text(COMMIT)
    tiny.encoder(repository / "snapshots" / COMMIT)
    return repository / "snapshots" / COMMIT


def test_a_model_on_disk_needs_no_hub(silent_hub, tmp_path):
    downloaded(tmp_path, "whole")
    assert models.pin("us/whole") == {"model": "us/whole", "revision": COMMIT}
    (reply,) = calls.ask(models.backend("us/whole"), [prompts.hypothesis("I love", "zoos")])
    assert len(reply["logprobs"]) == 2
    with pytest.raises(BlockingIOError):
        silent_hub.accept()


def test_a_mistyped_folder_is_not_sent_to_the_hub(silent_hub):
    with pytest.raises(UserError, match="neither a folder"):
        checkpoints.resolve("./my-verifer")
    with pytest.raises(BlockingIOError):
        silent_hub.accept()


def test_a_download_that_was_cut_short_is_taken_up_and_a_silent_hub_times_out(silent_hub, tmp_path):
    folder = downloaded(tmp_path, "part")
    shutil.move(folder / "model.safetensors", folder / "model-1.safetensors")
    shards = {"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(shards))
    assert not checkpoints._is_whole(folder)
    with pytest.raises(UserError, match="not on this machine.*timed out"):
        checkpoints.resolve("us/absent")
    silent_hub.accept()[0].close()


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (None, "no config.json"),
        ({"model_type": "next_year"}, "upgrade transformers"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "code of its own"),
    ],
)
def test_a_model_that_cannot_run_is_refused_for_its_own_cause(config, cause, tmp_path, capsys):
    if config:
        (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=cause):
        checkpoints.resolve(str(tmp_path))
    assert "[y/N]" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (ModuleNotFoundError("No module named 'onnxruntime'"), "onnxruntime.*`models` extra"),
        (ImportError("DLL load failed for onnxruntime"), "does not load.*DLL load failed"),
    ],
)
def test_a_missing_library_is_told_from_a_broken_one(failure, cause):
    with pytest.raises(UserError, match=cause), checkpoints.extra():
        raise failure

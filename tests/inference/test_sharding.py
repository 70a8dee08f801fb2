"""Two CPU processes under `accelerate launch`, one of them killed, against a single process."""

import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import pandas as pd
import pytest

import tiny
from bcare.experiment import table_store
from bcare.experiment.study import Study
from bcare.stance import classifiers

pytestmark = pytest.mark.full
ROWS = 11
# Notes each batch of replies, and lets the second process be killed at a chosen round.
JOB = f"""
import os, signal, sys
from bcare.stance import classifiers
from bcare.inference.backends import local, sharding
from bcare.experiment.study import Study

rank, answer, rounds = os.environ["RANK"], local.LocalModel.answer_here, []

def answer_here(self, requests):
    rounds.append(len(requests))
    if rank == "1" and len(rounds) == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
    os.write(1, f"{{rank}}:{{len(requests)}} ".encode())
    return answer(self, requests)

sharding.ROUND, local.LocalModel.answer_here = 2, answer_here
if rank == "1":
    os.environ["BCARE_WORK"] = "elsewhere"
study = Study(["classroom"], {ROWS})
study.run(classifiers.classification(study, sys.argv[2]))
os.write(1, f"{{rank}}:done ".encode())
"""


def launch(folder, model, killed_in_round):
    (folder / "job.py").write_text(JOB, encoding="utf-8")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu"]
    options = ["--num_processes=2", "--num_machines=1", f"--main_process_port={port}"]
    loopback = socket.if_indextoname(1)
    return subprocess.run(
        [*command, *options, "job.py", str(killed_in_round), model],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback},
        capture_output=True,
        text=True,
        timeout=600,
    )


def test_a_killed_job_resumes_and_equals_a_single_process(work, tmp_path, monkeypatch):
    monkeypatch.setenv("BCARE_DEVICE", "cpu")
    monkeypatch.setenv("BCARE_PRECISION", "float32")
    model = tiny.t5(tmp_path / "t5")
    killed = launch(tmp_path, model, killed_in_round=2)
    assert killed.returncode != 0 and "SIGKILL" in killed.stderr, killed.stderr
    with closing(sqlite3.connect(work / "calls.sqlite")) as cache:
        assert cache.execute("SELECT count(*) FROM replies").fetchone() == (4,)
    assert not (work / "tables" / "classification").exists()

    resumed = launch(tmp_path, model, killed_in_round=0)
    assert resumed.returncode == 0, resumed.stderr
    assert sorted(resumed.stdout.split()) == ["0:2", "0:2", "0:done", "1:1", "1:2"]
    assert not (tmp_path / "elsewhere").exists()
    (manifest,) = (work / "tables" / "classification").glob("*.json")
    merged = table_store.read(manifest)
    assert merged.runs[0]["setting"]["hardware"].startswith("2 processes")

    monkeypatch.setenv("BCARE_WORK", os.fspath(tmp_path / "single"))
    study = Study(["classroom"], ROWS)
    stage = classifiers.classification(study, model)
    study.run(stage)
    single = table_store.find(study.folder, study.spec(stage, "classroom"))
    assert merged.spec == single.spec and len(merged.table) == ROWS
    # Other batches mean other padding, which moves a float32 sum in its last digits.
    pd.testing.assert_frame_equal(merged.table, single.table, rtol=0, atol=1e-4)

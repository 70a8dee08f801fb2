"""A queue through a real Label Studio server on loopback, and back."""

import json
import os
import socket
import subprocess
import time
import urllib.request

import pytest

from bcare import paths
from bcare.review.folder import queue
from reviewing import sample_file

pytestmark = pytest.mark.full
TOKEN = "made-up-for-this-test"


@pytest.fixture
def api(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [paths.HOME / ".tools/label-studio/bin/label-studio", "start", "--no-browser"]
    command += [
        "--internal-host",
        "127.0.0.1",
        "--port",
        str(port),
        "--data-dir",
        tmp_path / "data",
    ]
    command += ["--username", "a@example.org", "--password", TOKEN, "--user-token", TOKEN]
    quiet = ["COLLECT_ANALYTICS", "LATEST_VERSION_CHECK"]
    environment = dict.fromkeys(quiet, "false") | {"SENTRY_DSN": "", "FRONTEND_SENTRY_DSN": ""}
    environment |= {"LABEL_STUDIO_ENABLE_LEGACY_API_TOKEN": "true", "FEATURE_FLAGS_OFFLINE": "true"}

    def call(path, body=None):
        headers = {"Authorization": f"Token {TOKEN}", "Content-Type": "application/json"}
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(f"http://127.0.0.1:{port}/api/{path}", data, headers)
        with urllib.request.urlopen(request, timeout=120) as reply:
            return json.load(reply)

    with subprocess.Popen(command, env=os.environ | environment) as server:
        try:
            for _ in range(1800):
                with socket.socket() as knock:
                    if server.poll() is not None or not knock.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.5)
            yield call
        finally:
            server.kill()


def test_the_tool_takes_our_tasks_and_we_read_its_export(api, tmp_path):
    review = queue(sample_file(tmp_path / "ranked.csv"), tmp_path / "review", 6, 2)
    folder = review.for_label_studio()
    project = api(
        "projects", {"title": "test", "label_config": (folder / "config.xml").read_text()}
    )
    assert project["parsed_label_config"]["decision"]["labels"] == [*review.labels.names, "?"]
    tasks = json.loads((folder / "tasks.json").read_text())
    made = api(f"projects/{project['id']}/import?return_task_ids=true", tasks)["task_ids"]
    for task, choice in zip(made, ["FAVOR", "AGAINST", "?", "NONE", None], strict=False):
        result = {
            "from_name": "decision",
            "to_name": "text",
            "type": "choices",
            "value": {"choices": [choice]},
        }
        api(
            f"tasks/{task}/annotations",
            {"result": [result] * bool(choice), "was_cancelled": not choice},
        )
    export = api(f"projects/{project['id']}/export?exportType=JSON")
    (folder / "export.json").write_text(json.dumps(export, indent=1))
    assert review.decisions() == {1: "FAVOR", 2: "AGAINST", 3: "?", 4: "NONE"}

"""Requests generated from the OpenAPI spec: none gets a 5xx, or an answer that it does not list."""

import os
import subprocess
import sys

import shadowfs
from tests.service.http.server import ADMIN, Server
from tests.support import TORTURE

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance"


def test_schemathesis_finds_no_failure(root, tmp_path):
    with Server(root) as server:
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        command += ["--header", f"Authorization: Bearer {ADMIN}", "--seed", "1", "--no-color"]
        command += ["--checks", f"{CHECKS},response_schema_conformance"]
        command += ["--exclude-path", "/events/stream"]  # It never ends.
        command += ["--phases", "examples,coverage,fuzzing,stateful" if TORTURE else "fuzzing"]
        command += ["--max-examples", "100" if TORTURE else "4"]
        env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert server.admin.ask("GET /events/history")["count"] > 0
        assert server.stop() == 0
    with shadowfs.Workspace(root) as ws:
        assert ws.check() == []

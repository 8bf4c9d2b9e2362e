import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

COMMIT = "a" * 40


@pytest.fixture
def hub(cartpole_zip):
    """A stand-in for the Hub with one repository, laid out as the zoo pushes it."""
    files = {
        "dqn-CartPole-v1.zip": cartpole_zip.read_bytes(),
        "config.yml": b"frame_stack: 2\n",
        "train_eval_metrics.zip": b"not a model",
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            body = files.get(path.rpartition("/")[2])
            if "/tree/" in path:
                body = json.dumps(
                    [{"type": "file", "path": name, "size": len(data), "oid": COMMIT} for name, data in files.items()]
                ).encode()
            elif path.startswith("/api/"):
                body = json.dumps(
                    {"id": "lab/agent", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
                ).encode()
            found = "lab/agent" in path and body is not None
            body = body if found else b""
            self.send_response(200 if found else 404)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("X-Repo-Commit", COMMIT)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()


def test_a_hub_repository_is_a_source_with_its_side_files(hub, tmp_path):
    script = """
import pytest
from sb3_pool_explore import load_source
source = load_source("hf://lab/agent")
assert source.name == "dqn-CartPole-v1"
assert source.predict([0.0, 0.0])[0] in (0, 1)  # half an observation: the side file's stack of two was read
with pytest.raises(ValueError, match="hf://lab/other.*Check the name"):
    load_source("hf://lab/other")
"""
    # The machine's own Hub settings, such as a token or a time-out, are not for the stand-in.
    others = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    settings = {"HF_ENDPOINT": hub, "HF_HOME": str(tmp_path), "HF_HUB_DISABLE_TELEMETRY": "1"}
    subprocess.run([sys.executable, "-c", script], env=others | settings, check=True)

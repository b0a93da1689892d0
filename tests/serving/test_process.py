"""A real server on loopback."""

import json
import re
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from importlib.metadata import distributions, packages_distributions

import httpx
import pytest
from tritonclient.http import InferenceServerClient, InferRequestedOutput
from tritonclient.utils import InferenceServerException

from pipeline.runtime.answers import to_rows
from pipeline.runtime.session import Session
from pipeline.serving.rows import RowReader
from tests.serving.models import as_json, assert_same
from tests.serving.processes import ROOT, environment, infer, server

TOKEN = {"Authorization": "Bearer secret"}


@pytest.fixture(scope="module")
def python_without_torch(tmp_path_factory):
    """With only what the manual says to install."""
    command = re.search(r"--no-deps \.\npip install (.*?)\n```", (ROOT / "docs/serving.md").read_text(), re.S)
    names = shlex.split(command[1].replace("\\\n", ""))
    names[names.index("onnxruntime")] = packages_distributions()["onnxruntime"][0]
    packages, python = environment(tmp_path_factory.mktemp("venv"), names)
    ours = next(each for each in distributions(name="pipeline-nn") if each.read_text("METADATA"))
    (packages / "pipeline_nn-0.dist-info").mkdir()
    (packages / "pipeline_nn-0.dist-info/METADATA").write_text(ours.read_text("METADATA"))
    assert subprocess.run([python, "-c", "import torch"], capture_output=True).returncode
    return python


def test_tritonclient_talks_to_a_server_that_has_no_torch(raw, python_without_torch):
    session = Session(raw.path)
    feed, options = RowReader(session).pack(raw.rows), ("--name", "moods", "--token", "secret")
    with (
        server(raw.path, *options, python=python_without_torch) as (_, address),
        InferenceServerClient(address) as client,
    ):
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("moods", headers=TOKEN) and not client.is_model_ready("other", headers=TOKEN)
        assert client.get_server_metadata(TOKEN)["extensions"] == ["binary_tensor_data"]
        answers = infer(client, "moods", feed, headers=TOKEN)
        assert_same(as_json(to_rows(session.signature.outputs, answers)), raw.answers)
        names = [InferRequestedOutput("guess.class", binary_data=False)]
        got = infer(client, "moods", feed, headers=TOKEN, binary=False, outputs=names, model_version="1")
        assert {key: each.tolist() for key, each in got.items()} == {
            "guess.class": [r["guess.class"] for r in raw.answers]
        }
        with pytest.raises(InferenceServerException, match="`month` has 1 items"):
            infer(client, "moods", feed | {"month": feed["month"][:1]}, headers=TOKEN)
        with pytest.raises(InferenceServerException, match="Bearer TOKEN"):
            infer(client, "moods", feed)
        # This client sends all of its body before it reads.
        with closing(HTTPConnection(address)) as connection:
            connection.request("POST", "/predict", bytes(17 << 20), TOKEN | {"Connection": "close"})
            assert connection.getresponse().status == 413


def test_sigterm_finishes_a_request_in_flight(plain, python_without_torch):
    body = json.dumps(plain.rows).encode()
    with server(plain.path.with_name("spec.yaml"), python=python_without_torch) as (process, address):
        host, port = address.split(":")
        with socket.create_connection((host, port), 60) as connection, httpx.Client(trust_env=False) as other:
            head = f"POST /predict HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n"
            connection.sendall(head.encode())
            assert b"100 Continue" in connection.recv(1024)
            process.send_signal(signal.SIGTERM)
            with pytest.raises(httpx.TransportError):
                while True:  # until it has stopped listening
                    other.get(f"http://{address}/v2/health/live")
            connection.sendall(body)
            response = connection.makefile("rb").read()
        assert process.wait(60) == 0
    assert_same(json.loads(response.partition(b"\r\n\r\n")[2]), plain.answers)


def test_a_port_in_use_and_an_empty_token_are_errors(cli, raw, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in cli("serve", raw.path, "--port", taken.getsockname()[1], code=1).err
    monkeypatch.setenv("PIPELINE_TOKEN", "")
    assert "token is empty" in cli("serve", raw.path, code=1).err


@pytest.mark.parametrize(
    ("name", "examples"), [("raw", 10), *(pytest.param(n, 100, marks=pytest.mark.slow) for n in ("raw", "plain"))]
)
def test_schemathesis_finds_no_server_error(request, tmp_path, name, examples):
    options = "--checks not_a_server_error,status_code_conformance,content_type_conformance --suppress-health-check all"
    options += f" --seed 0 --max-examples {examples} --phases fuzzing"
    options += " --include-method POST --exclude-path-regex versions" if examples < 100 else ",coverage"
    with server(request.getfixturevalue(name).path) as (_, address):
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"http://{address}/openapi.json", *options.split()]
        result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"\d+ generated, \d+ passed", result.stdout)

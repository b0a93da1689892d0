"""Starts processes with torchrun, on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

WORKERS = Path(__file__).with_name("workers")  # scripts for it to run


def torchrun(processes, *arguments):
    if sys.platform != "linux":
        pytest.skip("names the loopback interface")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    meeting = ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run([*launcher, *meeting, *arguments], env=variables, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done

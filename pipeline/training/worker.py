"""The program that each worker of `--processes` runs. Its config is one line of JSON on standard input."""

import json
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

import torch

from pipeline.compiler.spec import parse_spec
from pipeline.store.folder import RunFolder
from pipeline.syntax.diagnostics import PipelineError
from pipeline.training.distributed import LostContact, init_process_group
from pipeline.training.job import Job, run_job
from pipeline.training.progress import Display
from pipeline.training.signals import Interrupted


def _exit_with_main_process() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the main process too
    config = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_main_process, daemon=True).start()
    torch.set_num_threads(config["threads"])
    job = Job(parse_spec(config["spec"], folder=config["folder"]), RunFolder(Path(config["out"])), **config["options"])
    Path(config["ready"]).touch()
    joining = init_process_group(torch.device(job.device), config["rank"], config["size"], config["address"])
    try:
        with suppress(Interrupted, LostContact), joining as process_group:  # the main process reports these two
            run_job(job, process_group, Display(quiet=True))
    except PipelineError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

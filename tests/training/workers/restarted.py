"""Each process stands for a machine with its own disk. One is killed, and the restart moves the ranks."""

import os
import signal

import pipeline
from pipeline.training import Trainer

rank, size, restarts = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "TORCHELASTIC_RESTART_COUNT"))
disk = f"machine{(rank + restarts) % size}"
options = {"overrides": ["train.checkpoint_every=3", "dropout=0.2"], "device": "cpu", "resume": True}
step = Trainer.step


def step_or_die(trainer, *arguments):
    if rank == 1 and trainer.done.steps == 11:
        os.kill(os.getpid(), signal.SIGKILL)
    return step(trainer, *arguments)


if not restarts:
    pipeline.train("spec.yaml", f"{disk}/unbroken", **options)
    Trainer.step = step_or_die
pipeline.train("spec.yaml", f"{disk}/broken", **options)

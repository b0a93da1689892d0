"""`python -m benchmarks`: the tables of docs/performance.md."""

import argparse
from pathlib import Path

import onnxruntime
import torch

from benchmarks import epochs, inference, scale_out, scaling, training_steps
from benchmarks.processes import Runs, Settings
from benchmarks.workloads import WORKLOADS

PARTS = {"steps": training_steps, "epochs": epochs, "inference": inference, "scaling": scaling}
ON_REQUEST = {"scale-out": scale_out}  # it takes minutes, and 5 GB of memory and of disk


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time pipeline against hand-written PyTorch.")
    parser.add_argument("--part", choices=PARTS | ON_REQUEST, action="append", help="by default, all but scale-out")
    parser.add_argument("--workload", choices=WORKLOADS, action="append", help="by default, all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seconds", type=float, default=Settings.seconds, help="the least that a run is timed for")
    parser.add_argument("--runs", type=int, default=Settings.runs, help="fresh processes for each side")
    parser.add_argument("--no-compile", action="store_true", help="leave out the sides that use torch.compile")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="time another checkout in place of PyTorch")
    given = parser.parse_args()
    if given.runs < 1:
        parser.error("--runs must be at least 1")
    if given.against and not (given.against / "pipeline/__init__.py").is_file():
        parser.error(f"{given.against} is not a checkout of this project")
    if given.against and {"scaling", "scale-out"}.intersection(given.part or ()):
        parser.error("the parts `scaling` and `scale-out` compare nothing with another checkout")
    against = given.against and given.against.resolve()
    settings = Settings(given.device, given.seconds, given.runs, not given.no_compile, against)
    machine = torch.cuda.get_device_name() if given.device == "cuda" else f"{torch.get_num_threads()} CPU threads"
    versions = f"torch {torch.__version__}, onnxruntime {onnxruntime.__version__}"
    print(f"{versions}, {machine}. Median (range) of {given.runs} runs.\n")
    workloads, runs = [WORKLOADS[name] for name in given.workload or WORKLOADS], Runs(given.runs)
    for part in given.part or [name for name in PARTS if not (against and name == "scaling")]:
        (PARTS | ON_REQUEST)[part].report(workloads, settings, runs)


if __name__ == "__main__":
    main()

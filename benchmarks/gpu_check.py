"""`make gpu-check`: run the GPU tests, the examples and the benchmarks, and write one report to send us.

It imports only the standard library, so that it can report a broken installation. It needs Linux.
"""

import argparse
import contextlib
import getpass
import importlib.metadata
import importlib.util
import os
import platform
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 465  # for everything
CHECK_SECONDS = 240  # of them, for the tests and the examples, which run at the same time
GRACE_SECONDS = 5  # for a command to end once it is interrupted
SHOWN_LINES = 40  # from the end of a failure's output
PYTHON = sys.executable

CARD = """
import torch
print("torch's CUDA:", torch.version.cuda, "| cuDNN:", torch.backends.cudnn.version())
print("card:", torch.cuda.get_device_name(), "| compute capability:", torch.cuda.get_device_capability())
"""
PROVIDER = "from pipeline.runtime.devices import require_gpu; require_gpu()"


@dataclass(frozen=True)
class Outcome:
    name: str
    status: str  # passed, failed, or out of time
    seconds: float = 0.0
    out: str = ""
    err: str = ""


def run(name: str, command: Sequence[object], deadline: float) -> Outcome:
    """At the deadline, the command and its children are ended, and what they have printed is kept."""
    start = time.monotonic()
    if start >= deadline:
        return Outcome(name, "out of time")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "errors": "replace"}
    with subprocess.Popen([*map(str, command)], cwd=ROOT, start_new_session=True, **pipes) as process:
        try:
            out, err = process.communicate(timeout=deadline - start)
            status = "failed" if process.returncode else "passed"
        except subprocess.TimeoutExpired:
            status = "out of time"
            os.killpg(process.pid, signal.SIGINT)  # so that pytest prints the failures so far
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=GRACE_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        if status == "out of time":
            out, err = process.communicate()
    print(f"{name}: {status}", file=sys.stderr)
    return Outcome(name, status, time.monotonic() - start, out, err)


def packages() -> tuple[dict[str, str], list[str]]:
    """The version of each package that the checks need, and the requirements that are not met."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    versions, unmet = {}, {}
    for requirement in [*project["dependencies"], "triton", "pytest"]:
        wanted, name, floor = re.match(r"(([\w-]+)(?:>=([\d.]+))?)", requirement).groups("")
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
        if name not in versions or _numbers(versions[name]) < _numbers(floor):
            unmet[name] = wanted
    unmet.pop("onnxruntime" if "onnxruntime-gpu" in versions else "onnxruntime-gpu", None)  # one of the two is enough
    return versions, list(unmet.values())


def _numbers(version: str) -> list[int]:
    return [int(each) for each in re.findall(r"\d+", version)]


def machine_checks(device: str) -> dict[str, list[object]]:
    commands: dict[str, list[object]] = {}
    if shutil.which("git") and (ROOT / ".git").exists():
        commands["commit"] = ["git", "describe", "--always", "--dirty"]
    if device == "cuda":
        if shutil.which("nvidia-smi"):
            commands["driver"] = ["nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv"]
        commands["torch on the GPU"] = [PYTHON, "-c", CARD]
        commands["onnxruntime on the GPU"] = [PYTHON, "-c", PROVIDER]
    return commands


def correctness_checks(device: str, quick: bool, folder: Path) -> dict[str, list[object]]:
    # Only the files with such tests, as others import development tools that the machine may lack.
    files = [path for path in sorted(ROOT.glob("tests/**/test_*.py")) if "mark.gpu" in path.read_text()]
    pytest = [PYTHON, "-m", "pytest", "-m", "gpu", "-q", "--tb=line", "-ra", "--continue-on-collection-errors"]
    if importlib.util.find_spec("xdist") and (os.cpu_count() or 1) >= 8:
        pytest += ["--numprocesses", "4"]
    commands: dict[str, list[object]] = {"GPU tests": [*pytest, *files]}
    for spec in sorted(ROOT.glob("specs/*.yaml")):
        command = [PYTHON, "-m", "pipeline", "run", spec, "--out", folder / spec.stem, "--device", device]
        commands[f"example {spec.stem}"] = command + ["--set", "train.epochs=1", "--limit", 1000] * quick
    return commands


def benchmark_commands(device: str, quick: bool, has_provider: bool) -> dict[str, list[object]]:
    """In order of importance, since the last may run out of time. Compiling for the first time is slow."""
    command: list[object] = [PYTHON, "-m", "benchmarks", "--device", device, "--seconds", 0.1 if quick else 0.3]
    if quick:
        command += ["--runs", 1, "--workload", "towers"]
    commands = {"training steps": [*command, "--part", "steps", "--no-compile"]}
    if has_provider:
        commands["inference"] = [*command, "--part", "inference", "--no-compile"]
    if not quick:
        chosen = ["--workload", "horizons", "--workload", "clicks", "--workload", "transformer"]
        commands["compiled steps"] = [*command, "--part", "steps", *chosen]
    return commands


def report(device: str, machine: list[Outcome], checks: list[Outcome], benchmarks: list[Outcome]) -> str:
    (versions, unmet), outcomes = packages(), [*machine, *checks, *benchmarks]
    lines = [
        f"# GPU check on `{device}`\n",
        f"Python {platform.python_version()} on {platform.system()} {platform.machine()}, {os.cpu_count()} cores.\n",
        ", ".join(f"{name} {version}" for name, version in versions.items()) + ".\n",
    ]
    if unmet:
        lines.append(f"**Missing or too old: {', '.join(unmet)}.** Run `make setup`, or give `WHEELS=FOLDER`.\n")
    lines += ["| check | result | seconds |", "|---|---|--:|"]
    lines += [f"| {each.name} | {each.status} | {each.seconds:.0f} |" for each in outcomes]
    for each in outcomes:
        lines.append(f"\n## {each.name}: {each.status}\n")
        if each in benchmarks:
            lines.append(each.out)
        warned = re.search("warning|failed", each.err, re.IGNORECASE)  # as when a kernel falls back
        for text in ("" if each in benchmarks else each.out, each.err if warned or each.status != "passed" else ""):
            if text.strip():
                lines += ["```", *text.strip("\n").splitlines()[-SHOWN_LINES:], "```"]
    return "\n".join(lines) + "\n"


def without_private_names(text: str, scratch: Path) -> str:
    """The text without this machine's folders, its name or its user's."""
    folders = {scratch: "<scratch>", ROOT: "<checkout>", Path(sys.prefix): "<python>", Path.home(): "~"}
    folders.setdefault(Path(sys.base_prefix), "<python>")
    for folder in sorted(folders, key=lambda each: -len(each.parts)):
        text = text.replace(str(folder), folders[folder]) if folder.name else text
    names = {socket.gethostname(): "<host>"}
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        names[getpass.getuser()] = "<user>"
    for name, stand_in in names.items():
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", stand_in, text)
    return text


def use_wheels(wheels: Path, target: Path) -> None:
    """Unpack them for this run alone, ahead of the packages that are installed."""
    options = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--target", target]
    subprocess.run([PYTHON, "-m", "pip", "install", *options, *wheels.glob("*.whl")], check=True)
    sys.path.insert(0, str(target))
    _prepend_to_python_path(target)


def _prepend_to_python_path(folder: Path) -> None:
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def run_together(commands: dict[str, list[object]], deadline: float) -> list[Outcome]:
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 2)) as pool:
        return list(pool.map(lambda name: run(name, ["env", "OMP_NUM_THREADS=2", *commands[name]], deadline), commands))


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="`cpu` is for a rehearsal")
    parser.add_argument("--quick", action="store_true", help="one short epoch of each example, and one workload")
    parser.add_argument("--wheels", type=Path, help="a folder with wheels of the packages that this Python lacks")
    parser.add_argument("--out", type=Path, default=Path("gpu-report.md"))
    given, start = parser.parse_args(), time.monotonic()
    if given.wheels and not any(given.wheels.glob("*.whl")):
        parser.error(f"{given.wheels} holds no wheels")
    _prepend_to_python_path(ROOT)  # the project need not be installed
    with tempfile.TemporaryDirectory() as folder:
        scratch, device = Path(folder), given.device
        if given.wheels:
            use_wheels(given.wheels, scratch / "packages")
        machine = run_together(machine_checks(device), start + CHECK_SECONDS)
        failed = {each.name for each in machine if each.status != "passed"}
        checks, benchmarks = [], []
        if "torch on the GPU" not in failed:
            checks = run_together(correctness_checks(device, given.quick, scratch), start + CHECK_SECONDS)
            commands = benchmark_commands(device, given.quick, "onnxruntime on the GPU" not in failed)
            benchmarks = [run(name, command, start + SECONDS) for name, command in commands.items()]
        text = without_private_names(report(device, machine, checks, benchmarks), scratch)
    given.out.write_text(text, encoding="utf-8")
    print(f"Wrote {given.out} after {time.monotonic() - start:.0f} s.")
    # A benchmark that is cut short has still given its first rows.
    passed = all(each.status == "passed" for each in machine + checks)
    return 0 if passed and all(each.status != "failed" for each in benchmarks) else 1


if __name__ == "__main__":
    sys.exit(main())

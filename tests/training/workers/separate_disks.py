"""Under torchrun: trains in a working directory for each rank, so that relative paths name other files in each."""

import os
from pathlib import Path

import pipeline

spec = Path("spec.yaml").resolve()
os.chdir(f"disk-{os.environ['RANK']}")
pipeline.train(spec, "run", overrides=["data.train=part-*.csv", "data.test=test-*.csv"], device="cpu", quiet=True)

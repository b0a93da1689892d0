"""The old place of `pipeline.ir.ops.activations`, until its last importer has moved."""

from pipeline.ir.ops.activations import *  # noqa: F403

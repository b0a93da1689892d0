"""Neural networks as type-checked YAML, compiled to torch for training and to ONNX for serving.

Each name is imported on first use, so that checking a spec or serving a model never loads torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.api.batches import BatchPredictor
    from pipeline.api.callbacks import Callback, MLflow
    from pipeline.api.comparison import compare
    from pipeline.api.crossvalidation import crossvalidate
    from pipeline.api.evaluation import evaluate
    from pipeline.api.export import export
    from pipeline.api.forecasting import backtest, forecast
    from pipeline.api.inference import predict
    from pipeline.api.module import SpecModule, torch_module
    from pipeline.api.predictor import DataWarning, Predictor
    from pipeline.api.serving import serve
    from pipeline.api.specs import check, load, parse
    from pipeline.api.training import train
    from pipeline.api.tuning import tune
    from pipeline.api.vectors import item_vectors
    from pipeline.compiler.spec import Spec
    from pipeline.ir.graph import Graph
    from pipeline.syntax.diagnostics import PipelineError

__all__ = [
    "BatchPredictor", "Callback", "DataWarning", "Graph", "MLflow", "PipelineError", "Predictor", "Spec",
    "SpecModule", "backtest", "check", "compare", "crossvalidate", "evaluate", "export", "forecast", "item_vectors",
    "load", "parse", "predict", "serve", "torch_module", "train", "tune",
]  # fmt: skip
_MODULES = {
    "api.batches": ("BatchPredictor",),
    "api.callbacks": ("Callback", "MLflow"),
    "api.comparison": ("compare",),
    "api.crossvalidation": ("crossvalidate",),
    "api.evaluation": ("evaluate",),
    "api.export": ("export",),
    "api.forecasting": ("backtest", "forecast"),
    "api.inference": ("predict",),
    "api.module": ("SpecModule", "torch_module"),
    "api.predictor": ("DataWarning", "Predictor"),
    "api.serving": ("serve",),
    "api.specs": ("check", "load", "parse"),
    "api.training": ("train",),
    "api.tuning": ("tune",),
    "api.vectors": ("item_vectors",),
    "compiler.spec": ("Spec",),
    "ir.graph": ("Graph",),
    "syntax.diagnostics": ("PipelineError",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

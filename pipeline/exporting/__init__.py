"""A trained model as one ONNX file, from raw columns to answers, verified against torch."""

from pipeline.exporting.exporter import export_model, export_repository
from pipeline.exporting.options import ExportOptions
from pipeline.exporting.report import ExportReport

__all__ = ["ExportOptions", "ExportReport", "export_model", "export_repository"]

"""A trained model as one ONNX file, from raw columns to answers, verified against torch."""

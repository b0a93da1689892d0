"""Running an exported file in onnxruntime: its signature, its session and its packed arrays."""

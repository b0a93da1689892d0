"""One small run on onnxruntime's CUDA provider. It is a program of its own, as a broken cuDNN aborts its process."""

import sys

import numpy as np
import onnx.parser
import onnxruntime

# It needs cuBLAS, cuDNN, and a kernel that the wheel has compiled for this card.
MODEL = """
<ir_version: 8, opset_import: ["": 18]>
probe (float[1, 1, 2, 2] x) => (float[1, 1, 1, 1] y) {
    product = MatMul(x, x)
    negated = Neg(product)
    y = Conv(negated, x)
}
"""


def run(provider: str) -> None:
    model = onnx.parser.parse_model(MODEL).SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=[provider], enable_fallback=False)
    if provider not in session.get_providers():
        sys.exit(f"{provider} did not load")
    (answer,) = session.run(None, {"x": np.ones((1, 1, 2, 2), np.float32)})
    if answer.item() != -8:
        sys.exit(f"{provider} gave {answer.item()} in place of -8")


if __name__ == "__main__":
    onnxruntime.preload_dlls()
    run(sys.argv[1])

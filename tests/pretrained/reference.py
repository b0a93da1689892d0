"""What transformers and sentence-transformers answer.

`python -m tests.pretrained.reference` records that for the tiny checkpoints, so that the tests need neither library.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from tests.pretrained.checkpoints import CASES, write_checkpoint, write_rows

RECORDING = Path(__file__).with_name("answers.json")
OUTPUTS = {"embedding": "embedding", "states": "states"}  # the rest give `logits`
_CLASSES = {"states": "", "tokens": "ForTokenClassification", "image": "ForImageClassification"}


def library_answers(source, task, rows):
    import transformers
    from sentence_transformers import SentenceTransformer

    if task == "embedding":
        return list(SentenceTransformer(source, device="cpu").encode([row["text"] for row in rows]))
    loader = getattr(transformers, "AutoModel" + _CLASSES.get(task, "ForSequenceClassification"))
    model = loader.from_pretrained(source).requires_grad_(False)
    if task == "image":
        prepare = transformers.AutoImageProcessor.from_pretrained(source, backend="pil")
        batches = [prepare(Image.open(row["image"]).convert("RGB"), return_tensors="pt") for row in rows]
    else:
        prepare = transformers.AutoTokenizer.from_pretrained(source)
        batches = [prepare(**row, truncation=True, return_tensors="pt") for row in rows]
    return [model(**batch)[0][0].numpy() for batch in batches]


def record():
    lines = []
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            rows = write_rows(write_checkpoint(Path(folder), case), case)
            answers = [each.astype(np.float64).round(6).tolist() for each in library_answers(folder, case.task, rows)]
        lines.append(f'"{name}": {json.dumps(answers)}')
    RECORDING.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()

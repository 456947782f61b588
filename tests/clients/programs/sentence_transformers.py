from pathlib import Path

from sentence_transformers import SentenceTransformer


def load(folder, texts):
    model = SentenceTransformer(folder, backend="onnx")
    lines = Path(texts).read_text().splitlines()
    return lambda: list(model.encode(lines))

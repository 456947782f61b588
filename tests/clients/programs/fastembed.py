from pathlib import Path

from fastembed import TextEmbedding


def load(folder, texts):
    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=folder)
    lines = Path(texts).read_text().splitlines()
    return lambda: list(model.embed(lines, batch_size=32))

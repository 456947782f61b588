from pathlib import Path

from optimum.onnxruntime import ORTModelForFeatureExtraction
from transformers import AutoTokenizer


def load(folder, texts):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    models = [ORTModelForFeatureExtraction.from_pretrained(folder, use_io_binding=binds) for binds in (False, True)]
    lines = Path(texts).read_text().splitlines()[:16]

    def encode():
        batch = tokenizer(lines, padding=True, return_tensors="pt")
        return [model(**batch).last_hidden_state.numpy() for model in models]

    return encode

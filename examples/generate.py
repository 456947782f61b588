"""Answer a question with SmolLM2, greedily. It needs `tokenizers` 1.0 or later, and a folder that Optimum has made:

optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct --task text-generation-with-past smollm2
python examples/generate.py smollm2 "What is the capital of France?"
"""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import lite_core as lite

CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


def generate(predictor: lite.Predictor, prompt: list[int], most: int) -> Iterator[int]:
    session, tokens, earlier = predictor.session(), prompt, 0
    for _ in range(most):
        total = earlier + len(tokens)
        inputs = {"input_ids": [tokens], "attention_mask": np.ones((1, total), np.int64)}
        inputs["position_ids"] = [range(earlier, total)]
        [logits] = session.run({port.name: inputs[port.name] for port in session.inputs})
        tokens, earlier = [int(logits[0, -1].argmax())], total
        yield tokens[0]


def main() -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="with model.onnx and tokenizer.json")
    parser.add_argument("question")
    parser.add_argument("--file", default="model.onnx", help="the model's file in the folder")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--tokens", type=int, default=200, help="the most to generate")
    options = parser.parse_args()
    tokenizer = Tokenizer.from_file(str(options.folder / "tokenizer.json")).compile()
    predictor = lite.load(options.folder / options.file, target=options.target, state="auto")
    prompt, [end] = tokenizer.encode(CHAT.format(options.question)).ids, tokenizer.encode("<|im_end|>").ids
    answer = itertools.takewhile(lambda token: token != end, generate(predictor, prompt, options.tokens))
    print(tokenizer.decode(list(answer)))


if __name__ == "__main__":
    main()

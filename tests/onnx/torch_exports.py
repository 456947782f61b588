"""Export a PyTorch model to ONNX. This runs in an environment with torch, transformers, timm and onnxscript.

python torch_exports.py distilgpt2 dynamo out/model.onnx [--seeded]
"""

import argparse
import sys
from unittest import mock

import torch

GPT2_LAYERS, GPT2_HEADS, GPT2_DEPTH = 6, 12, 64


def resnet18(seeded):
    # timm imports torchvision only to prepare images, and PyPI's torchvision does not load beside a CPU build of torch.
    parts = ["", ".ops", ".ops.misc", ".transforms", ".transforms.functional", ".datasets", ".models"]
    stand_ins = {f"torchvision{part}": mock.MagicMock(FrozenBatchNorm2d=type("Unused", (), {})) for part in parts}
    sys.modules.update(stand_ins)
    import timm

    for name in stand_ins:
        del sys.modules[name]
    model = timm.create_model("resnet18.a1_in1k", pretrained=not seeded, zero_init_last=False)
    if seeded:
        model.train()(torch.randn(8, 3, 64, 64))  # gives the batch norms statistics
    return model, {"image": (torch.randn(2, 3, 64, 96), {0: "batch", 2: "height", 3: "width"})}, ["logits"]


class CachedGpt2(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask, *past):
        import transformers

        cache = transformers.DynamicCache()
        for layer in range(GPT2_LAYERS):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.model(input_ids=ids, attention_mask=mask, past_key_values=cache, use_cache=True)
        return result.logits, *(x for layer in result.past_key_values.layers for x in (layer.keys, layer.values))


def distilgpt2(seeded):
    import transformers

    kind = transformers.GPT2LMHeadModel
    model = (
        kind(transformers.GPT2Config(n_layer=GPT2_LAYERS)) if seeded else kind.from_pretrained("distilbert/distilgpt2")
    )
    parts = [f"{layer}.{part}" for layer in range(GPT2_LAYERS) for part in ("key", "value")]
    inputs = {
        "input_ids": (torch.randint(1000, (2, 3)), {0: "batch", 1: "new"}),
        "attention_mask": (torch.ones(2, 8, dtype=torch.int64), {0: "batch", 1: "total"}),
        **{f"past.{part}": (torch.randn(2, GPT2_HEADS, 5, GPT2_DEPTH), {0: "batch", 2: "past"}) for part in parts},
    }
    return CachedGpt2(model), inputs, ["logits", *(f"present.{part}" for part in parts)]


class Hidden(torch.nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder

    def forward(self, *inputs):
        return self.encoder(*inputs).last_hidden_state


def whisper_encoder(seeded):
    import transformers

    kind = transformers.WhisperModel  # its default configuration is whisper-tiny's
    model = kind(transformers.WhisperConfig()) if seeded else kind.from_pretrained("openai/whisper-tiny")
    return Hidden(model.encoder), {"features": (torch.randn(2, 80, 3000), {0: "batch"})}, ["hidden"]


def minilm(seeded):
    import transformers

    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    kind, name = transformers.BertModel, "sentence-transformers/all-MiniLM-L6-v2"
    model = kind(transformers.BertConfig(**sizes)) if seeded else kind.from_pretrained(name)
    ids, axes = torch.randint(1000, (2, 7)), {0: "batch", 1: "length"}
    return Hidden(model), {"input_ids": (ids, axes), "attention_mask": ((ids > 300).long(), axes)}, ["hidden"]


MODELS = {function.__name__: function for function in (resnet18, distilgpt2, whisper_encoder, minilm)}


def export(model, inputs, outputs, path, *, dynamo):
    examples = tuple(example for example, _ in inputs.values())
    axes = {name: open_axes for name, (_, open_axes) in inputs.items()}
    if dynamo:
        shapes = torch.export.ShapesCollection()
        for example, open_axes in inputs.values():
            shapes[example] = open_axes
        options = {"dynamic_shapes": shapes.dynamic_shapes(model, examples), "verbose": False}
    else:
        options = {"dynamic_axes": axes, "opset_version": 17}
    torch.onnx.export(model, examples, path, input_names=list(inputs), output_names=outputs, dynamo=dynamo, **options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("exporter", choices=["dynamo", "torchscript"])
    parser.add_argument("path")
    parser.add_argument("--seeded", action="store_true", help="the same architecture, with no download")
    options = parser.parse_args()
    torch.manual_seed(0)
    with torch.no_grad():
        model, inputs, outputs = MODELS[options.model](options.seeded)
        export(model.eval(), inputs, outputs, options.path, dynamo=options.exporter == "dynamo")

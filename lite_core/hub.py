"""Fetching models from the Hugging Face hub."""

from __future__ import annotations

import glob
from pathlib import Path, PurePosixPath

from lite_core.errors import ModelError

# Weights for training frameworks, and pickles, which no format reads.
_NEVER_NEEDED = [
    "*.safetensors",
    "*pytorch_model*.bin",
    "*.h5",
    "*.msgpack",
    "*.ot",
    "*.pt",
    "*.pth",
    "*.pdparams",
    "*.pdopt",
]


def fetch(address: str) -> Path:
    """The local copy of `owner/repository[@revision][/file or folder]`."""
    parts = address.strip("/").split("/")
    if len(parts) < 2 or any(part in ("", ".", "..") for part in parts):
        raise ModelError(f"hf://{address} should read hf://owner/repository, then optionally a path within it")
    repository, _, revision = "/".join(parts[:2]).partition("@")
    inner = PurePosixPath(*parts[2:])
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise ModelError('hf:// needs the core\'s hub extra: in a clone of Lite, run `pip install ".[hub]"`') from None
    try:
        folder = snapshot_download(
            repository, revision=revision or None, allow_patterns=_wanted(inner), ignore_patterns=_NEVER_NEEDED
        )
    except Exception as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ModelError(f"hf://{address} could not be fetched: {reason}") from error
    if not Path(folder, inner).exists():
        raise ModelError(f'hf://{address}: the repository has no "{inner}"')
    return Path(folder, inner)


def _wanted(inner: PurePosixPath) -> list[str] | None:
    """A folder's files, or a file and the weights that are named after it: model.onnx_data, inference.pdiparams."""
    if inner.name == "__model__":  # its weights may have any names
        inner = inner.parent
    if not inner.name:
        return None
    whole, stem = (glob.escape(str(path)) for path in (inner, inner.with_suffix("")))
    return [whole, f"{whole}/*", f"{stem}.*"]

"""Fetching models from the Hugging Face hub."""

from __future__ import annotations

from pathlib import Path, PurePosixPath

from lite_core.errors import ModelError

# Weights for training frameworks, and pickles, which no format reads.
_NEVER_NEEDED = ["*.safetensors", "*.bin", "*.h5", "*.msgpack", "*.ot", "*.pt", "*.pth", "*.pdparams", "*.pdopt"]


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
    # Weights that lie beside a file are named after it: model.onnx_data, inference.pdiparams.
    wanted = [f"{inner}/*", f"{inner.with_suffix('')}.*"] if inner.name else None
    try:
        folder = snapshot_download(
            repository, revision=revision or None, allow_patterns=wanted, ignore_patterns=_NEVER_NEEDED
        )
    except Exception as error:
        raise ModelError(f"hf://{address} could not be fetched: {str(error).strip().splitlines()[0]}") from error
    if not Path(folder, inner).exists():
        raise ModelError(f'hf://{address}: the repository has no "{inner}"')
    return Path(folder, inner)

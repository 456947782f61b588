"""Execution providers, and the targets of Lite that stand for them."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Mapping, Sequence

import attrs

import lite_core as lite
from lite_onnx.ort import errors
from lite_onnx.ort.devices import CPU, CUDA, HOST, OrtDevice, OrtEpDevice, ep_device_of
from lite_onnx.ort.enums import OrtExecutionProviderDevicePolicy as Policy
from lite_onnx.ort.options import SessionOptions

Provider = str | tuple[str, Mapping[str, object]]
Providers = dict[str, dict[str, str]]
"""Each provider's options, with the most wanted provider first."""

_ALL = """
    Tensorrt CUDA MIGraphX OpenVINO Dnnl VitisAI QNN Nnapi VSINPU Js CoreML Dml Rknpu WebNN WebGpu Xnnpack CANN
    Azure CPU
"""


def get_all_providers() -> list[str]:
    """Those that ONNX Runtime knows, whether or not they are available."""
    return [f"{name}ExecutionProvider" for name in _ALL.split()]


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if _has_gpu(0) else [CPU]


def get_device() -> str:
    return "GPU" if _has_gpu(0) else "CPU"


def get_ep_devices() -> list[OrtEpDevice]:
    gpus = map(OrtDevice, itertools.takewhile(_has_gpu, itertools.count()))
    return [ep_device_of(device) for device in (HOST, *gpus)]


def _has_gpu(index: int) -> bool:
    try:
        lite.Context(f"cuda:{index}")
    except lite.TargetError:
        return False
    return True


def requested(
    providers: Sequence[Provider] | None,
    provider_options: Sequence[Mapping[str, object]] | None,
    options: SessionOptions,
) -> Providers:
    """The providers that a session's arguments name, or else those of its options."""
    if not providers:
        return dict(options._providers) or _by_policy(options)
    if isinstance(providers, str):
        providers = [providers]
    if provider_options and len(provider_options) != len(providers):
        counts = f"{len(provider_options)} provider options are given for {len(providers)} providers"
        raise errors.misuse(counts, ValueError)
    found: Providers = {}
    for entry, separate in zip(providers, provider_options or itertools.repeat({})):
        pair = (entry, separate) if isinstance(entry, str) else entry
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[1], Mapping)):
            raise errors.misuse(
                f"a provider is a name, or a name and a dictionary of options, not {pair!r}", ValueError
            )
        found.setdefault(pair[0], {str(key): str(value) for key, value in pair[1].items()})
    return found


def _by_policy(options: SessionOptions) -> Providers:
    chosen: Sequence[OrtEpDevice] = ()
    if callable(options._policy):
        devices = get_ep_devices()
        chosen = options._policy(devices, {}, {}, len(devices))
    elif options._policy in (Policy.PREFER_GPU, Policy.MAX_PERFORMANCE):
        chosen = get_ep_devices()[1:2]
    return {device.ep_name: dict(device.ep_options) for device in chosen}


@attrs.frozen
class Choice:
    """The first of the requested providers that works here."""

    context: lite.Context
    device: OrtDevice
    in_use: Providers
    passed_over: list[str]
    """A warning for each provider before it."""


def choose(providers: Providers, threads: int | None) -> Choice:
    passed_over: list[str] = []
    for name, options in providers.items():
        if name == CPU:
            break
        problem = f"Lite has only {CUDA} and {CPU}"
        if name == CUDA:
            gpu = _number(options, "device_id")
            try:
                in_use = {CUDA: {**options, "device_id": str(gpu)}, CPU: {}}
                return Choice(_open_cuda(gpu, options), OrtDevice(gpu), in_use, passed_over)
            except lite.TargetError as error:
                problem = str(error)
        passed_over.append(f"{name} is not used: {problem}")
    return Choice(lite.Context("cpu", threads=threads), HOST, {CPU: {}}, passed_over)


def _open_cuda(gpu: int, options: Mapping[str, str]) -> lite.Context:
    handle = _number(options, "user_compute_stream")
    open_at = functools.partial(lite.Context, f"cuda:{gpu}", stream=_Stream(handle) if handle else None)
    if _number(options, "use_tf32"):
        with contextlib.suppress(lite.TargetError):  # older GPUs lack it, and ONNX Runtime then uses float32 too
            return open_at(precision="tf32")
    return open_at()


def _number(options: Mapping[str, str], key: str) -> int:
    given = str(options.get(key, 0))
    try:
        return int({"true": "1", "false": "0"}.get(given.lower(), given))
    except ValueError:
        raise errors.misuse(f"the provider option {key} must be an integer, not {given!r}") from None


@attrs.frozen
class _Stream:
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

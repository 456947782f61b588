"""Keeping prepared models on disk: their placed graphs and packed weights, which a later process maps."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import attrs

from lite_core.compile.providers import providers_for
from lite_core.context import Context
from lite_core.errors import InputError, ModelError
from lite_core.graph import Graph, Model
from lite_core.graph.model import Answer, Decision, FileWeights, Form, Signature, SourceUnavailable, Translator
from lite_core.graph.specialising import DeclaredInput, InputForms
from lite_core.loading import read_with_files
from lite_core.log import log
from lite_core.model_cache import keys
from lite_core.model_cache.encoding import Encoder, decode
from lite_core.model_cache.entry_file import SUFFIX, ArrayWriter, UnusableEntry, map_entry, write_entry
from lite_core.model_files import ModelFiles
from lite_core.preprocessing import Image, Preprocess, chosen_images, with_images
from lite_core.signals import raise_if_from_signal

T = TypeVar("T")
Images = dict[str, Image]


class _Entry(NamedTuple):
    inputs: tuple[Signature, ...]
    """As the reader gave them, before any became an image."""
    outputs: tuple[Signature, ...]
    metadata: dict[str, str]
    decisions: tuple[Decision, ...]
    declared: Sequence[DeclaredInput] | None
    """None for a model that needs no other variant."""
    images: Images
    derived: dict[str, Any]


@attrs.frozen(eq=False)
class _RememberingModel(Model):
    known: dict[str, Any] = attrs.field(kw_only=True)

    @classmethod
    def of(cls, model: Model, known: dict[str, Any]) -> _RememberingModel:
        return cls(*attrs.astuple(model, recurse=False), known=known)

    @property
    def waits_for_call(self) -> bool:
        return not self.known and super().waits_for_call

    def derived(self, name: str, make: Callable[[], T]) -> T:
        if name not in self.known:
            self.known[name] = make()
        return self.known[name]


class _LateTranslator(InputForms):
    """Reads the model's files only if a call needs a variant that the cache does not hold."""

    def __init__(self, inputs: Sequence[DeclaredInput], location: Path, files: ModelFiles) -> None:
        super().__init__(inputs)
        self._location, self._files = location, files
        self._reader: Translator | None = None
        self.weights: FileWeights = {}

    def model(self, form: Form, answers: Sequence[Answer] = ()) -> Model:
        if self._reader is None:
            model = self._read()
            assert model.translator is not None
            self.weights.update(model.translator.weights)
            model.translator.weights = self.weights  # which the predictor's weight store takes over
            self._reader = model.translator
        return self._reader.model(form, answers)

    def _read(self) -> Model:
        try:
            model, files = read_with_files(self._location, self._files.address)
            if files.digests() != self._files.digests():
                raise ModelError(f"{files.address} has changed since it was loaded from the cache; load it again")
        except ModelError as error:
            raise SourceUnavailable(f"the cache holds no graph for this call, and {error}") from error
        return model


class ModelCache:
    """The entry for one model and one set of options. If it cannot be used, for any reason, it is made again."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        location: Path,
        address: str,
        contexts: Sequence[Context],
        threads: int | None,
        preprocess: Preprocess | None,
        other_options: object,
    ) -> None:
        if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
            raise InputError(f"cache is the path of a folder, not {folder!r}")
        self.folder = Path(os.path.abspath(os.path.expanduser(folder)))
        self._location, self._address, self._preprocess = location, address, preprocess
        self._providers = {provider.name: provider for provider in providers_for(contexts, threads)}
        devices = [(c.target, c.device.name, c.device.precision, sorted(c.keep_float32)) for c in contexts]
        images = preprocess if isinstance(preprocess, Mapping) else callable(preprocess)
        self._path = self.folder / (keys.digest(location, devices, threads, images, other_options) + SUFFIX)

    def load(self, build: Callable[[Model], T]) -> tuple[T, ModelFiles, Images]:
        """What `build` makes of the model, the model's files, and the inputs that take images."""
        try:
            return self._from_entry(build)
        except Exception as error:  # if the entry is not at fault, the same error follows below
            raise_if_from_signal(error)
            # As text, since a record that held the error would keep the entry mapped, and Windows from replacing it.
            log.info("%s is not loaded from %s: %s", self._address, self._path, str(error))
        return self._from_files(build)

    def _from_entry(self, build: Callable[[Model], T]) -> tuple[T, ModelFiles, Images]:
        description, data = map_entry(self._path)
        files = ModelFiles(self._location, self._address)
        if description["surroundings"] != keys.surroundings(self._location):
            raise UnusableEntry("Lite, a plugin, a limit or the model's folder has changed")
        if not files.adopt(description["files"]):
            raise UnusableEntry("the model has changed")
        entry: _Entry = decode(description["table"], data, self._providers)
        if chosen_images(self._preprocess, entry.inputs) != entry.images:
            raise UnusableEntry("it takes other images")
        translator = None if entry.declared is None else _LateTranslator(entry.declared, self._location, files)
        model = Model(Graph(), entry.inputs, entry.outputs, entry.metadata, entry.decisions, translator)
        result = build(_RememberingModel.of(with_images(model, entry.images), entry.derived))
        log.info("mapped %s from %s", self._address, self._path)
        return result, files, entry.images

    def _from_files(self, build: Callable[[Model], T]) -> tuple[T, ModelFiles, Images]:
        model, files = read_with_files(self._location, self._address)
        images = chosen_images(self._preprocess, model.inputs)
        declared = model.translator.inputs if isinstance(model.translator, InputForms) else None
        entry = _Entry(model.inputs, model.outputs, model.metadata, model.decisions, declared, images, {})
        has_graph = not model.waits_for_call
        model.graph.is_disposable = True
        result = build(_RememberingModel.of(with_images(model, images), entry.derived))

        def describe(arrays: ArrayWriter) -> object:
            if not has_graph:
                raise UnusableEntry("an input has no rank, so it is prepared only by its first call")
            surroundings, fingerprints = keys.surroundings(self._location), files.fingerprints()
            table = Encoder(self._providers, arrays).table(entry)
            return {"surroundings": surroundings, "files": fingerprints, "table": table}

        try:
            write_entry(self._path, describe)
        except Exception as error:
            raise_if_from_signal(error)
            log.warning("%s is not kept in the cache %s: %s", self._address, self.folder, error)
        return result, files, images

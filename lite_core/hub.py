"""Fetching models from the Hugging Face hub."""

from __future__ import annotations

import glob
import posixpath
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from huggingface_hub import HfApi, constants, snapshot_download, utils

from lite_core.errors import LiteError, ModelError
from lite_core.hookspecs import Format
from lite_core.model_files import is_named_after
from lite_core.signals import raise_if_from_signal

# The grammar of huggingface_hub's `parse_hf_uri`. The older releases that transformers 4 requires lack that function.
_ADDRESS = re.compile(
    r"hf://(?:(?P<kind>model|dataset|space|kernel|bucket)s/)?+/*(?P<repository>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/pr/\d+|refs/convert/[\w.-]+|[^/]+))?(?:/(?P<path>.*?))?/*"
)
# Training frameworks' weights, often gigabytes. They are skipped if a format does not say which files it needs.
_FOREIGN = re.compile(r".*(\.(safetensors|h5|msgpack|ot|pt|pth|pdparams|pdopt)|pytorch_model.*\.bin)")
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"
_MOST_NAMES = 8


class Address(NamedTuple):
    kind: str
    repository: str
    revision: str | None
    path: str

    @classmethod
    def parse(cls, text: str) -> Address:
        found = _ADDRESS.fullmatch(text)
        path = found and found["path"]
        if not found or (path and {"", ".", ".."}.intersection(path.split("/"))):
            raise ModelError(f"{text} should read hf://owner/repository, then optionally @revision and a path")
        if found["kind"] == "bucket":
            raise ModelError(f"{text} is in a bucket, which has no revisions; download the model and load its folder")
        revision = found["revision"] and unquote(found["revision"])
        return cls(found["kind"] or "model", found["repository"], revision, path or "")


def fetch(text: str, formats: Collection[Format]) -> tuple[Path, str]:
    """The local copy of the model at an hf:// address, and its address pinned to that commit."""
    address = Address.parse(text)
    try:
        snapshot = _Snapshot(address)
        if address.path in snapshot.files:
            _fetch_file(snapshot, address.path, formats)
        else:
            _fetch_folder(snapshot, address.path, formats)
    except LiteError as error:
        raise type(error)(f"{text}: {error}") from error.__cause__
    root = snapshot.root
    return root / address.path, f"hf://{address.kind}s/{address.repository}@{root.name}/{address.path}"


def _fetch_file(snapshot: _Snapshot, path: str, formats: Iterable[Format]) -> None:
    folder, name = posixpath.split(path)
    snapshot.download(folder, [name])
    file, names = snapshot.root / path, snapshot.names_in(folder)
    for format in formats:
        if format.needs is not None and format.recognises(file):
            snapshot.download(folder, format.needs(file, names))
            return
    if any(format.needs is None for format in formats):
        snapshot.download(folder, (n for n in names if is_named_after(n, name) and not _FOREIGN.fullmatch(n)))


def _fetch_folder(snapshot: _Snapshot, folder: str, formats: Collection[Format]) -> None:
    if not (names := snapshot.names_in(folder)):
        raise snapshot.lacks(folder)
    own = [name for name in names if "/" not in name]
    if models := [(name, format) for format in formats if format.models_among for name in format.models_among(own)]:
        for name, format in models:
            _fetch_file(snapshot, posixpath.join(folder, name), [format])
    elif any(format.models_among is None for format in formats):
        snapshot.download(folder, [name for name in names if not _FOREIGN.fullmatch(name)] or names[:1])
    else:
        problem = f"it holds no model in a format that is installed ({', '.join(f.name for f in formats) or 'none'})"
        likely = [name for name in names for f in formats if f.models_among and any(f.models_among([name]))]
        advice = f"Name the file to load. Its files include {', '.join((likely or names)[:_MOST_NAMES])}"
        caveat = f". Only the local cache was searched, since {snapshot.trouble}" * snapshot.is_cached
        raise ModelError(f"{problem}. {advice}{caveat}")


class _Snapshot:
    """One commit of a repository. If the hub does not answer, it is what the local cache holds of it."""

    root: Path
    """Its folder in the cache, which is named after the commit. It is known from the first download on."""

    def __init__(self, address: Address) -> None:
        self._address, self._revision = address, address.revision
        self.is_cached, self.trouble = False, ""
        try:
            # The listing would retry for half a minute where this fails at once.
            commit = HfApi().repo_info(address.repository, revision=self._revision, repo_type=address.kind).sha
            self.files = set(HfApi().list_repo_files(address.repository, revision=commit, repo_type=address.kind))
        except Exception as error:  # the client's errors have no common base
            self.is_cached, self.trouble = True, _explained(error, address)
            try:
                self._download([])
            except ModelError:
                raise ModelError(self.trouble) from error
            self.files = {file.relative_to(self.root).as_posix() for file in self.root.rglob("*") if file.is_file()}

    def names_in(self, folder: str) -> list[str]:
        """The files at any depth below a folder, relative to it."""
        prefix = posixpath.join(folder, "")
        return sorted(file.removeprefix(prefix) for file in self.files if file.startswith(prefix))

    def download(self, folder: str, names: Iterable[str]) -> None:
        paths = {posixpath.normpath(posixpath.join(folder, name)) for name in names}
        if missing := paths - self.files:
            raise self.lacks(min(missing))
        if paths and not self.is_cached:
            self._download(paths)

    def lacks(self, path: str) -> ModelError:
        if self.is_cached:
            return ModelError(f'"{path}" is not in the local cache, and {self.trouble}')
        alike = sorted(file for file in self.files if posixpath.splitext(file)[1] == posixpath.splitext(path)[1])
        listing = ", ".join((alike or sorted(self.files))[:_MOST_NAMES]) or "none"
        return ModelError(f'the repository has no "{path}". Its files include {listing}')

    def _download(self, paths: Iterable[str]) -> None:
        try:
            folder = snapshot_download(
                self._address.repository,
                repo_type=self._address.kind,
                revision=self._revision,
                allow_patterns=list(map(glob.escape, paths)),
                local_files_only=self.is_cached,
            )
        except Exception as error:
            raise ModelError(_explained(error, self._address)) from error
        self.root = Path(folder)
        self._revision = self.root.name  # pinned, so that the weights come from the same commit as the model


def _explained(error: Exception, address: Address) -> str:
    """What went wrong, and what the user can do."""
    raise_if_from_signal(error)
    if isinstance(error, utils.LocalEntryNotFoundError) and isinstance(error.__cause__, Exception):
        error = error.__cause__
    status = getattr(getattr(error, "response", None), "status_code", None)
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    if isinstance(error, utils.GatedRepoError):
        return f"the repository is gated. Ask for access on its page at the hub, then {_LOG_IN}"
    if isinstance(error, utils.RepositoryNotFoundError):
        return f'the hub has no repository "{address.repository}". Check the name; if it is private, {_LOG_IN}'
    if isinstance(error, utils.RevisionNotFoundError):
        return f'there is no revision "{address.revision}". Give a branch, tag or commit, with %2F for /'
    if isinstance(error, utils.OfflineModeIsEnabled):
        return "the hub cannot be asked in offline mode. Unset HF_HUB_OFFLINE to download the model"
    if status in (401, 403):
        return f"the hub refused access ({status}). With a token that may read the repository, {_LOG_IN}"
    if status is not None:
        return f"the hub answered with an error, so try again later: {reason}"
    if isinstance(error, ValueError) or getattr(error, "errno", None):  # a name that is not allowed, or a full disk
        return f"it could not be fetched: {reason}"
    return f"the hub at {constants.ENDPOINT} could not be reached. Check the connection and any proxy ({reason})"

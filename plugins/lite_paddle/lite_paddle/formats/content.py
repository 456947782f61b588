"""Recognising a file by its first bytes, whatever it is called."""

import enum
import re
from pathlib import Path

from lite_core import WrongFile

HEAD_SIZE = 4096


class Content(enum.Enum):
    """What a file holds. Each value completes the sentence "FILE is ..."."""

    PROTOBUF = "a Paddle program"
    PIR = "a Paddle program in JSON"
    WEIGHTS = "a Paddle weight file"
    CHECKPOINT = (
        "a training checkpoint (a pickle, as .pdparams files are), which has no graph. "
        "Export the model with paddle.jit.save"
    )
    NB = "a Paddle-Lite .nb file"
    OLD_NB = (
        "in the format of Paddle-Lite 2.6 or earlier, which Lite does not read. "
        "Load the Paddle model that it was made from, or convert that again with Paddle-Lite 2.7 or later"
    )
    OTHER = "not a Paddle file, or its beginning is damaged"


PROGRAMS = (Content.PROTOBUF, Content.PIR)
# Block 0, its length, and its fields `idx` = 0 and `parent_idx`.
_PROTOBUF = rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]\x08\x00\x10"
_SIGNATURES = {
    Content.CHECKPOINT: rb"\x80[\x02-\x05]",
    # The format's number and Paddle-Lite's version. A private build has any version, so the program's length and the
    # start of its FlatBuffer will do as well.
    Content.NB: rb"[\x01\x02]\x00(?:v\d\.\d|.{20}\x00{4}[\x04-\x40]\x00{3})",
    # Format 0, or the `__model__.nb` that came before: the number of blocks, and block 0's `idx` and `parent_idx`.
    Content.OLD_NB: rb"\x00\x00[ -~]{4}|[^\x00]\x00{11}\xff{4}",
    # Record version 0, and a small number of LoD levels.
    Content.WEIGHTS: rb"\x00{4}[\x00-\x08]\x00{7}",
}
# A byte-order mark may come first. Zero bytes are dropped beforehand, so that UTF-16 matches too.
_PIR = rb'(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*\{.*"(?:base_code|regions)"'


def identify(head: bytes) -> Content | WrongFile:
    """What a file that starts with these bytes holds."""
    head = head[:HEAD_SIZE]
    if re.match(_PROTOBUF, head):
        return Content.PROTOBUF
    if wrong := WrongFile.identify(head):
        return wrong
    for content, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return content
    return Content.PIR if re.match(_PIR, head.replace(b"\0", b""), re.DOTALL) else Content.OTHER


def identify_file(path: Path) -> Content | WrongFile:
    with path.open("rb") as file:
        content = identify(file.read(HEAD_SIZE))
    if content is Content.OTHER and path.suffix == ".nb":
        return Content.OLD_NB if path.name == "param.nb" else Content.NB  # whose reader says what is wrong
    return content

"""Files that get published under a model's name, and are something else."""

import re

from ap_dialects.errors import InvalidProgram

HEAD_BYTES = 512

_COMPRESSED = rb"\x1f\x8b|PK\x03\x04|BZh\d|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd|Rar!\x1a"
_WANTED = "apc reads what paddle.jit.save writes"

_SIGNATURES = {
    rb"\Z": "is empty",
    rb"version https://git-lfs": "is a Git LFS pointer; fetch the model with `git lfs pull`",
    rb"(\.\./)*\.git/annex/|/annex/objects/": "is a git-annex pointer; run `git annex get`",
    rb"\x00\x05\x16\x07": "is macOS metadata; the real file has the same name without `._`",
    rb".{257}ustar[ \x00][ 0]": "is a tar archive; unpack it first",
    _COMPRESSED: "is a compressed archive; unpack it first",
    rb"\x80[\x02-\x05]": "is a pickle, such as a training checkpoint; "
    "export a model with paddle.jit.save",
    rb"(?i)\s*<(!doctype|html)": "is a web page; download the file itself",
    rb"\x08[\x01-\x20][\x12\x3a]": f"is an ONNX model; {_WANTED}",
    rb".{4}\x00{4}\{\"": f"is a safetensors checkpoint; {_WANTED}",
}


def refuse_non_model(subject: str, head: bytes) -> None:
    """`head` is the first `HEAD_BYTES` of the file that messages call `subject`, or more."""
    for signature, cause in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            raise InvalidProgram(f"{subject} {cause}")

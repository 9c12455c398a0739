"""Files that get published under a model's name, and are something else."""

import re

from ap_dialects.errors import InvalidProgram

HEAD_BYTES = 512

_SIGNATURES = {
    rb"\Z": "is empty",
    rb"version https://git-lfs": "is a Git LFS pointer; fetch the model with `git lfs pull`",
    rb"\x00\x05\x16\x07": "is macOS metadata; the real file has the same name without `._`",
    rb".{257}ustar[ \x00][ 0]": "is a tar archive; unpack it first",
    rb"\x1f\x8b|PK\x03\x04": "is a compressed archive; unpack it first",
    rb"\x80[\x02-\x05]": "is a pickle, such as a training checkpoint; "
    "export a model with paddle.jit.save",
    rb"(?i)\s*<(!doctype|html)": "is a web page; download the file itself",
}


def refuse_non_model(subject: str, head: bytes) -> None:
    """`head` is the first `HEAD_BYTES` of the file that messages call `subject`, or more."""
    for signature, cause in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            raise InvalidProgram(f"{subject} {cause}")

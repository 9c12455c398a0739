"""Names from a model as attributes. xDSL reads back only ASCII strings, so the rest is escaped."""

import re

from xdsl.dialects.builtin import StringAttr

_NEEDS_ESCAPE = re.compile(r"[^\x00-\x7f]|&(?=#)")
_ESCAPE = re.compile(r"&#x((?:10|[0-9a-f])?[0-9a-f]{1,4});")


def text_attr(text: str) -> StringAttr:
    return StringAttr(_NEEDS_ESCAPE.sub(lambda match: f"&#x{ord(match[0]):x};", text))


def text_of(attr: StringAttr) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), attr.data)

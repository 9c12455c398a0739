"""A model's C header: the runtime that all models share, and then what describes this one."""

import zlib
from collections.abc import Iterable, Sequence
from importlib.resources import files

import numpy as np

from ap_dialects.tensors import MAX_RANK
from apc.backend.c_export.literals import braces, string
from apc.runtime import pool_layout
from apc.runtime.interface import Interface, Message, TensorSpec
from apc.runtime.memory import ALIGNMENT, Array
from apc.runtime.native import RUN
from apc.runtime.plan import PLAN
from apc.runtime.variant import Variant
from apc.runtime.weights import Weights

_SOURCES = ("api.h", "context.h", "runtime.h")
_LANES = 2
"""Of the checksum: 16 bytes, which every target holds in a register."""
_LIMITS = {
    "LANES": _LANES,
    "MAX_RANK": MAX_RANK,
    "MAX_THREADS": pool_layout.MAX_THREADS,
    "ALIGNMENT": ALIGNMENT,
}
_ARCHITECTURE_MACROS = {"x86_64": "__x86_64__", "aarch64": "__aarch64__"}
_LATELY_NAMED = {
    "cx16": "cmpxchg16b",
    "sahf": "lahf_lm",
    "f16c": "f16c",
    "lzcnt": "lzcnt",
    "movbe": "movbe",
}
"""Features that `__builtin_cpu_supports` knows only since GCC 11, with its names."""


def header(variant: Variant, weights: Weights, name: str, identity: str, prefix: str) -> str:
    interface = variant.signature
    processor = variant.processor
    # As literals, names cannot end the comment.
    signature = "\n".join(
        f"//   {role:3} {string(str(spec))}"
        for role, specs in (("in", interface.public_inputs), ("out", interface.public_outputs))
        for spec in specs
    )
    state = [braces([spec.weight, braces(spec.initial_shape)]) for spec in interface.state]
    offsets = [extent.offset for extent in weights.extents]
    sums = [braces(f"{word}u" for word in row) for row in _checksum(weights.block)]
    return f"""\
// {name}_model(), compiled by apc for {string(processor.name)}. Link with its .o, -lm and -pthread.
{signature}

#ifndef {prefix}H
#define {prefix}H

#ifndef {_ARCHITECTURE_MACROS[processor.architecture]}
#error "{name} was built for {processor.architecture}"
#endif

{_runtime()}

#ifdef __cplusplus
extern "C" {{
#endif

int64_t {prefix}{pool_layout.BYTES}(int64_t threads);
void {prefix}{pool_layout.START}(void *pool, int64_t threads);
void {prefix}{pool_layout.STOP}(void *pool);
int64_t {prefix}{PLAN}(int64_t *plan);
int64_t {prefix}{RUN}(void **frame);

static inline const char *{prefix}missing_feature(void) {{
{_feature_tests(processor.features)}  return NULL;
}}

APC_API const apc_model *{name}_model(void) {{
  static const apc_spec specs[] = {_lines(map(_spec, [*interface.inputs, *interface.outputs]))};
  static const struct apc_output outputs[] = {braces(map(_output, interface.outputs))};
{_messages(interface)}
  static const size_t weight_offsets[] = {braces(offsets)};
  static const struct apc_state state[] = {braces(state or ["{0, {0}}"])};
  static struct apc_shared shared = {{PTHREAD_MUTEX_INITIALIZER, NULL, 0}};
  static const struct apc_code code = {{
    "{identity}", {weights.block.size}, {braces(sums)}, &shared,
    {len(offsets)}, {len(state)}, {interface.plan_words}, {interface.status_words},
    weight_offsets, state, outputs, messages, messages + {len(interface.checks)},
    {prefix}missing_feature,
    {prefix}{pool_layout.BYTES}, {prefix}{pool_layout.START}, {prefix}{pool_layout.STOP},
    {prefix}{PLAN}, {prefix}{RUN},
  }};
  static const apc_model model = {{
    {len(interface.public_inputs)}, {len(interface.public_outputs)},
    specs, specs + {len(interface.inputs)}, &code,
  }};
  return &model;
}}

#ifdef __cplusplus
}}
#endif
#endif
"""


def _runtime() -> str:
    """Once in each C file, however many models that includes."""
    limits = "".join(f"#define APC_{name} {value}\n" for name, value in _LIMITS.items())
    sources = (files("apc.backend.c_export").joinpath(name) for name in _SOURCES)
    text = "\n".join([limits, *(source.read_text("ascii") for source in sources)])
    version = f"0x{zlib.crc32(text.encode()):08x}"
    return f"""\
#ifndef APC_RUNTIME
#define APC_RUNTIME {version}
{text}
#elif APC_RUNTIME != {version}
#error "these models come from different releases of apc: build them again with one"
#endif"""


def _checksum(weights: Array) -> list[list[int]]:
    """What `apc_is_intact` computes."""
    words = weights.view(np.uint64).reshape(-1, _LANES)
    folded = words >> 32
    folded ^= words
    first = folded.sum(0)
    second = np.cumsum(folded, 0, out=folded).sum(0)
    return [first.tolist(), second.tolist()]


def _feature_tests(features: Sequence[str]) -> str:
    def test(feature: str) -> str:
        name = string(_LATELY_NAMED.get(feature, feature))
        return f"  if (!__builtin_cpu_supports({name})) return {string(feature)};\n"

    if not features:
        return ""
    early = "".join(test(feature) for feature in features if feature not in _LATELY_NAMED)
    late = "".join(test(feature) for feature in features if feature in _LATELY_NAMED)
    return f"  __builtin_cpu_init();\n{early}#if __GNUC__ >= 11\n{late}#endif\n"


def _messages(interface: Interface) -> str:
    """Defines `messages`, which has the checks' and then the failures'."""
    listed = [(check.message, check.inputs) for check in interface.checks]
    listed += [(message, ()) for message in interface.failure_messages]
    parts: list[str] = []
    inputs: list[int] = []
    rows: list[str] = []
    for message, subjects in listed or [(Message([""], 0), ())]:  # C has no empty array
        text = f"parts + {len(parts)}", len(message.parts), message.word
        rows.append(braces([*text, f"inputs + {len(inputs)}", len(subjects)]))
        parts += map(string, message.parts)
        inputs += subjects
    return f"""\
  static const char *const parts[] = {_lines(parts)};
  static const int inputs[] = {braces(inputs)};
  static const struct apc_message messages[] = {_lines(rows)};"""


def _lines(items: Iterable[str]) -> str:
    """An initialiser with an item to a line."""
    return "{\n" + "".join(f"    {item},\n" for item in items) + "  }"


def _output(spec: TensorSpec) -> str:
    return braces([int(spec.is_late), sum(1 << axis for axis in spec.squeezed)])


def _spec(spec: TensorSpec) -> str:
    shape = braces(size if isinstance(size, int) else -1 for size in spec.shape)
    dtype = f"APC_{spec.dtype.name.upper()}"
    return braces([string(spec.name), dtype, len(spec.shape), shape, string(str(spec))])

"""Wraps a linked image in an object file, for a C program's linker."""

from collections.abc import Mapping

from apc.backend.machine import initialise, llvm
from apc.backend.windows import DLL_FUNCTIONS
from apc.runtime.image import ALIGNMENT, STUB_BYTES, Image

_WORDS = ", ".join(f"i64 %x{number}" for number in range(6))
"""The most that an export takes."""


def object_file(image: Image, names: Mapping[str, str]) -> bytes:
    """`names` gives the exports to keep, each with its name in C.

    The image's bytes stay as they are, except that each import's stub becomes a jump that the C
    linker resolves. LLVM lays functions out in order, so each lands where the image has it.
    """
    lines: list[str] = []
    for number, name in enumerate(image.imports):
        if name in DLL_FUNCTIONS:
            body = "call void @llvm.trap()\nunreachable"
        else:
            lines.append(f"declare void @{name}() nobuiltin")
            body = f"musttail call void @{name}()\nret void"
        alignment = STUB_BYTES if number else ALIGNMENT
        lines.append(f"define internal void @stub.{name}() nounwind align {alignment} {{{body}}}")
    stub_bytes = STUB_BYTES * len(image.imports)
    rest = image.code[stub_bytes:]
    escaped = "\\" + rest.hex("\\")
    lines.append(
        f"define internal void @image() nounwind align {STUB_BYTES if stub_bytes else ALIGNMENT} "
        f'prologue [{len(rest)} x i8] c"{escaped}" {{unreachable}}'
    )
    for export, name in names.items():
        offset = image.exports[export] - stub_bytes
        callee = f"getelementptr (i8, ptr @image, i64 {offset})"
        body = f"%result = musttail call i64 {callee}({_WORDS})\nret i64 %result"
        lines.append(f"define i64 @{name}({_WORDS}) nounwind {{{body}}}")
    initialise()
    target = llvm.Target.from_triple(f"{image.architecture}-unknown-linux-gnu")
    machine = target.create_target_machine(reloc="pic", codemodel="small")
    return machine.emit_object(llvm.parse_assembly("\n".join(lines)))

"""Objects become an image, and the image runs."""

import ctypes
import pickle
import re
import subprocess

import pytest

import apc
from ap_passes.host.buffers import MAX_GROWABLE
from apc.backend.c_export.object_file import object_file
from apc.backend.linker import link
from apc.backend.machine import function_attributes, llvm, optimise, target_machine
from apc.backend.objects import ObjectCode
from apc.backend.support import support_objects
from apc.backend.windows import C_LIBRARY
from apc.runtime import pool_layout
from apc.runtime.cpuid import _FLAGS, x86_features
from apc.runtime.image import STUB_BYTES, LoadedImage
from apc.runtime.processor import AARCH64, HOST_ARCHITECTURE, X86_64
from c_programs import compile_c
from support import need_program

each_architecture = pytest.mark.parametrize("architecture", [X86_64, AARCH64])

KERNEL = """
declare double @llvm.pow.f64(double, double)
define i64 @kernel(i64 %n) ATTRIBUTES {
  %x = sitofp i64 %n to double
  %power = call double @llvm.pow.f64(double %x, double 2.5)
  %scaled = fmul double %power, FACTOR
  %y = fptosi double %scaled to i64
  ret i64 %y
}"""
CALLER = """
declare i64 @first(i64)
declare i64 @second(i64)
define i64 @caller(i64 %n) ATTRIBUTES {
  %slot = alloca ptr
  store volatile ptr @second, ptr %slot
  %second = load volatile ptr, ptr %slot
  %a = call i64 @first(i64 %n)
  %b = call i64 %second(i64 %n)
  %sum = add i64 %a, %b
  ret i64 %sum
}"""


def compiled(text, architecture=HOST_ARCHITECTURE):
    text = text.replace("ATTRIBUTES", " ".join(function_attributes(architecture)))
    return ObjectCode.read(target_machine(architecture).emit_object(llvm.parse_assembly(text)))


def kernel(factor, architecture=HOST_ARCHITECTURE):
    return compiled(KERNEL.replace("FACTOR", repr(factor)), architecture)


def two_kernels(first, second, architecture=HOST_ARCHITECTURE):
    objects = [
        compiled(CALLER, architecture),
        kernel(first, architecture).named("first"),
        pickle.loads(pickle.dumps(kernel(second, architecture))).named("second"),
        *support_objects(architecture),
    ]
    return link(objects, ["caller", "first", "second"])


def test_objects_call_each_other_and_the_c_library():
    loaded = LoadedImage(two_kernels(1000.125, 3.001))
    assert loaded.function("caller", ctypes.c_int64, ctypes.c_int64)(4) == 32004 + 96


@each_architecture
def test_equal_objects_are_placed_once_and_unused_ones_not_at_all(architecture):
    same = two_kernels(7.3, 7.3, architecture)
    assert same.exports["first"] == same.exports["second"]
    different = two_kernels(7.3, 7.4, architecture)
    assert different.exports["first"] != different.exports["second"]
    assert same.imports == ("pow", "ucrtbase.pow")


@each_architecture
def test_an_image_runs_inside_a_c_program(architecture, tmp_path):
    image = two_kernels(1000.125, 3.001, architecture)
    elf = object_file(image, {"caller": "renamed"})
    wrapped = ObjectCode.read(elf)
    stubs = STUB_BYTES * len(image.imports)
    assert wrapped.code[stubs : len(image.code)] == image.code[stubs:]
    (tmp_path / "image.o").write_bytes(elf)
    source = "long renamed(long);\nint main(void) { return renamed(4) != 32004 + 96; }\n"
    assert run_c(source, architecture, tmp_path, "image.o") == 0


@each_architecture
def test_an_image_loads_as_the_format_describes(architecture, tmp_path):
    image = two_kernels(1000.125, 3.001, architecture)
    source = f"""
    #include <math.h>
    #include <string.h>
    #include <sys/mman.h>
    static const unsigned char image[] = {{{", ".join(map(str, image.code))}}};
    int main(void) {{
      double (*imported)(double, double) = pow;
      long (*exported)(long);
      char *code = mmap(0, sizeof image, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      char *entry = code + {image.exports["caller"]};
      memcpy(code, image, sizeof image);
      memcpy(code + 16 * {image.imports.index("pow")} + 8, &imported, 8);
      mprotect(code, sizeof image, PROT_READ | PROT_EXEC);
      memcpy(&exported, &entry, 8);
      return exported(4) != 32004 + 96;
    }}
    """
    assert run_c(source, architecture, tmp_path) == 0


def run_c(source, architecture, folder, *objects):
    """Gives the exit status. Natively, the linker refuses a relocation of the code at load."""
    (folder / "main.c").write_text(source)
    if architecture == HOST_ARCHITECTURE:
        compile_c("cc", "-pie", "-Wl,-z,text,--fatal-warnings", "main.c", *objects, folder=folder)
        command = ["./a.out"]
    else:
        compile_c(f"{architecture}-linux-gnu-gcc", "-static", "main.c", *objects, folder=folder)
        command = [need_program(f"qemu-{architecture}"), "./a.out"]
    return subprocess.run(command, cwd=folder).returncode


def test_what_cannot_be_linked_is_named():
    with pytest.raises(apc.UnsupportedError, match="calls second, which not every system"):
        link([compiled(CALLER), kernel(1.5).named("first")], ["caller"])
    with pytest.raises(apc.UnsupportedError, match="two objects define kernel"):
        link([kernel(1.3), kernel(2.3)], ["kernel"])
    with pytest.raises(apc.UnsupportedError, match="does not define other"):
        link([kernel(1.5)], ["other"])
    with pytest.raises(apc.UnsupportedError, match=r"the writable section \.data"):
        compiled("@counter = global i64 1")
    with pytest.raises(apc.UnsupportedError, match="the relocation R_X86_64_GOTTPOFF"):
        text = "@x = external thread_local(initialexec) global i64\n"
        compiled(text + "define i64 @f() {\n%x = load i64, ptr @x\nret i64 %x\n}", X86_64)
    with pytest.raises(apc.ModelError, match="the model's code cannot be linked"):
        ObjectCode.read(b"not code")


def test_a_function_that_this_system_lacks_is_named():
    image = link([kernel(1.5)], ["kernel"])._replace(imports=("no_such_function",))
    with pytest.raises(apc.UnsupportedError, match="calls no_such_function, which this system"):
        LoadedImage(image)


@each_architecture
@pytest.mark.parametrize(("type", "suffix"), [("float", "f32"), ("double", "f64")])
def test_llvm_makes_only_calls_that_every_system_has(architecture, type, suffix):
    """On Linux it would join sin and cos, and turn a power of ten into exp10."""
    unary = "sin cos exp exp2 log log2 log10 tanh floor nearbyint sqrt".split()
    calls = [f"call T @llvm.{name}.S(T %x)" for name in unary]
    calls += [f"call T @llvm.pow.S(T {base}, T %x)" for base in ("10.0", "2.0", "4.0", "%x")]
    calls += ["call T @llvm.pow.S(T 2.0, T %whole)", "frem T %x, 3.0"]
    body = "\n".join(
        f"%y{number} = {call}\nstore volatile T %y{number}, ptr %out"
        for number, call in enumerate(calls)
    )
    text = f"""define void @f(T %x, i32 %n, ptr %out) {{
      %whole = sitofp i32 %n to T
      {body}
      ret void
    }}"""
    machine = target_machine(architecture)
    module = optimise(text.replace("T", type).replace(".S", f".{suffix}"), machine, level=2)
    code = ObjectCode.read(machine.emit_object(module))
    called = {relocation.symbol for relocation in code.relocations} - {None}
    assert len(called) >= 10
    assert called <= C_LIBRARY


@each_architecture
def test_code_keeps_to_the_rules_of_windows_and_macos(architecture):
    text = f"""define void @f(ptr %p) {" ".join(function_attributes(architecture))} {{
      %frame = alloca i8, i64 100000
      store volatile i8 1, ptr %frame
      %words = load volatile [40 x i64], ptr %p
      store volatile [40 x i64] %words, ptr %p
      ret void
    }}"""
    assembly = target_machine(architecture).emit_assembly(llvm.parse_assembly(text))
    page_by_page = r"subq\s+\$4096, %rsp|sub\s+sp, sp, #1, lsl #12"
    assert re.search(page_by_page, assembly)
    assert not re.search(r"x18|ldr\s+x29, \[x|-\d+\(%rsp\)", assembly)


def test_this_system_has_the_whole_c_library():
    assert all(hasattr(ctypes.CDLL(None), name) for name in C_LIBRARY)


def test_the_pool_has_room_for_every_growable_buffer():
    assert MAX_GROWABLE <= pool_layout.MAX_BUFFERS


@pytest.mark.skipif(HOST_ARCHITECTURE != X86_64, reason="it needs an x86-64 processor")
def test_the_processors_features_are_those_that_llvm_finds():
    by_llvm = llvm.get_host_cpu_features()
    assert x86_features() == {name for name in _FLAGS if by_llvm[name]}

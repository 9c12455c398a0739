"""States a model's inputs, outputs and conditions in the host program."""

from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, SSAValue

from ap_dialects import host
from ap_dialects.ap.base import int_attr, ints_attr
from ap_dialects.program import initial_state, input_names, output_names, return_of, squeezed_axes
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.support.text import text_attr
from ap_dialects.tensors import Array, DType, dtype_of, shape_of
from ap_dialects.weights import Blob, StoredAttr
from ap_passes.host.builder import HostBuilder
from ap_passes.kernel.builder import memory_type


def declare_symbols(k: HostBuilder, shapes: ShapeManager) -> None:
    undefined = [name for name in shapes.minimum if name not in shapes.definitions]
    for name in (*undefined, *shapes.definitions):
        if name in shapes.data_dependent:
            continue
        properties: dict[str, Attribute] = {"symbol": StringAttr(name)}
        if name in shapes.names:
            properties["label"] = text_attr(shapes.names[name])
        if name in shapes.definitions:
            properties["definition"] = host.SizesAttr.of(shapes.definitions[name])
        k.declare(host.SymbolOp, (), (), **properties)


def declare_conditions(k: HostBuilder, shapes: ShapeManager) -> None:
    for (left, relation, right), origin in shapes.conditions.items():
        if k.is_given(left, right):
            k.declare(
                host.RequireOp,
                sizes=host.SizesAttr.of(left, right),
                relation=StringAttr(relation),
                origin=text_attr(origin),
            )


def declare_weight(k: HostBuilder, array: Array) -> SSAValue:
    return declare_blob(k, Blob(array), array.dtype)


def declare_blob(k: HostBuilder, blob: Blob, dtype: DType) -> SSAValue:
    [buffer] = k.declare(host.WeightOp, (), [memory_type(dtype)], value=StoredAttr(blob))
    return buffer


def declare_inputs(k: HostBuilder, main: FuncOp) -> dict[SSAValue, SSAValue]:
    """Gives each argument's buffer."""
    state = initial_state(main)
    buffers: dict[SSAValue, SSAValue] = {}
    for argument, name in zip(main.args, input_names(main), strict=True):
        properties = _tensor_properties(argument, name, argument.index)
        initial: list[SSAValue] = []
        if name in state:
            initial.append(declare_weight(k, state[name]))
            properties["initial_shape"] = ints_attr(state[name].shape)
        types = [memory_type(dtype_of(argument))]
        [buffers[argument]] = k.declare(host.InputOp, initial, types, **properties)
    return buffers


def output_properties(main: FuncOp) -> dict[SSAValue, dict[str, Attribute]]:
    outputs = zip(return_of(main).operands, output_names(main), squeezed_axes(main), strict=True)
    return {
        value: _tensor_properties(value, name, number) | {"squeezed": ints_attr(axes)}
        for number, (value, name, axes) in enumerate(outputs)
    }


def _tensor_properties(value: SSAValue, name: str, number: int) -> dict[str, Attribute]:
    return {
        "label": text_attr(name),
        "number": int_attr(number),
        "element": StringAttr(dtype_of(value).name),
        "sizes": host.SizesAttr.of(*shape_of(value)),
    }

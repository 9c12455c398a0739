"""A trained weight."""

from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, StringAttr, TensorType
from xdsl.ir import Attribute
from xdsl.irdl import irdl_op_definition, prop_def, result_def, traits_def
from xdsl.traits import Pure

from ap_dialects.support.syntax import CompactOp
from ap_dialects.weights import FileAttr, StoredAttr


@irdl_op_definition
class ParameterOp(CompactOp):
    """A trained weight."""

    name = "pd_op.parameter"
    parameter_name = prop_def(StringAttr, prop_name="name")
    value = prop_def(DenseIntOrFPElementsAttr | FileAttr | StoredAttr)
    result = result_def(TensorType[Attribute])
    traits = traits_def(Pure())

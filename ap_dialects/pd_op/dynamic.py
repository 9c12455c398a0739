"""Ops whose sizes depend on data, sequences, and tensor arrays."""

from ap_dialects.pd_op.base import declare

# Sizes that depend on data
NonzeroOp = declare("nonzero")
UniqueOp = declare("unique", axis=(), dtype="int64")
UniqueConsecutiveOp = declare("unique_consecutive", axis=(), dtype="int64")
BincountOp = declare("bincount", "x weights? minlength")
SegmentPoolOp = declare("segment_pool", "x segment_ids", pooltype="SUM")
RepeatInterleaveWithTensorIndexOp = declare(
    "repeat_interleave_with_tensor_index", "x repeats", axis=0
)
MaskedSelectOp = declare("masked_select", "x mask")

# Sequences
RnnOp = declare(
    "rnn",
    "x pre_state* weight_list* sequence_length?",
    is_bidirec=False,
    num_layers=1,
    mode="RNN_TANH",
)
ViterbiDecodeOp = declare(
    "viterbi_decode", "potentials transitions lengths", include_bos_eos_tag=True
)

# Tensor arrays. `data` holds an array's elements end to end, and `shapes` has a row for each.
# They differ in size only along the `ragged` axes. `like` is an empty stack of such elements,
# whose type gives the other sizes.
PackedWriteOp = declare("packed_write", "data shapes x index")
PackedReadOp = declare("packed_read", "data shapes like index", ragged=())
PackedPopOp = declare("packed_pop", "data shapes index")
PackedJoinOp = declare("packed_join", "data shapes like", ragged=(), axis=0, use_stack=False)

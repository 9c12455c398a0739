"""What runs on the GPU besides the cases of the CPU comparison, and the target of each."""

from dataclasses import dataclass

NETWORKS = "ocr_det ocr_rec ocr_cls resnet50 mobilenet_v3 shufflenet_v2 encoder decoder_block"
FUSIONS = (
    "matmul_bias_relu matmul_long_epilogue residual_layer_norm rms_norm_rotary masked_attention "
    "group_norm_silu"
)
SQUARE = "square_matmul"
HALF = "_fp16"
WORKLOADS = [
    *NETWORKS.split(),
    *FUSIONS.split(),
    *(name + HALF for name in ("matmul_bias_relu", "matmul_long_epilogue", SQUARE)),
]
"""A name that ends in `_fp16` is a float16 model, with float16 inputs and outputs."""


@dataclass(frozen=True)
class Target:
    workload: str
    sizes: tuple[int, ...]
    """The values of the workload's dynamic sizes."""
    speeds: dict[str, float]
    """The least speed, as a multiple of each rival's."""


_BANDWIDTH = {"copy": 0.85, "compiled": 1.0}
_EPILOGUE = {"eager": 2.0, "compiled": 1.2}

TARGETS = [
    # Each of the first three reads over 128 MB, and an H100 has 50 MB of L2.
    Target("residual_layer_norm", (64, 1024), _BANDWIDTH),
    Target("rms_norm_rotary", (8, 4096), _BANDWIDTH),
    Target("group_norm_silu", (16, 128), _BANDWIDTH),
    Target("matmul_bias_relu" + HALF, (4, 65536), _EPILOGUE),
    Target("matmul_long_epilogue" + HALF, (4, 65536), _EPILOGUE),
    Target(SQUARE + HALF, (4096,), {"cublas": 0.7}),
    Target("encoder", (1, 17), {"eager": 2.0}),
    Target("decoder_block", (1, 1), {"eager": 2.0}),
    Target("decoder_block", (1, 512), {"eager": 2.0}),
]

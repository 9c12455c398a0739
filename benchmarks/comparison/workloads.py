"""What the comparison runs: a model with dynamic sizes, and the shapes to time it at."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import fusion_graphs as graphs
import networks
import numpy as np
import paddle
from case_files import cases_in, save_case
from engines import graph_file, reference
from paddle import nn
from paddle.vision import models


@dataclass(frozen=True)
class Workload:
    source: Callable[[], nn.Layer] | Path
    shapes: dict[str, str]
    """For each input, its sizes. A letter is a dynamic size."""
    cases: list[dict[str, int]]
    """The value of each letter."""

    def feed(self, case: dict[str, int]) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(0)
        feed = {}
        for name, sizes in self.shapes.items():
            shape = [case.get(size) or int(size) for size in sizes.split()]
            feed[name] = (
                rng.integers(0, 8000, shape)
                if name == "ids"
                else rng.standard_normal(shape, np.float32)
            )
        return feed

    def export(self, folder: Path) -> None:
        """The model for every engine, and each case with Paddle's answer."""
        if isinstance(self.source, Path):
            copy_model(self.source, folder)
        else:
            self.save(self.network(), folder)
        if not (folder / "inference.onnx").exists():
            _convert_to_onnx(folder)
        run = reference(folder)
        for case in self.cases:
            feed = self.feed(case)
            save_case(folder, case.values(), feed, run(feed))

    def network(self) -> nn.Layer:
        paddle.seed(0)
        network = self.source()
        # Real statistics in an untrained network make its output follow its input.
        for norm in (layer for layer in network.sublayers() if hasattr(layer, "_variance")):
            norm._momentum = 0.0
            norm.weight.set_value(paddle.uniform(norm.weight.shape, min=0.3, max=0.9))
            norm.bias.set_value(paddle.randn(norm.bias.shape) * 0.3)
        with paddle.no_grad():
            network(*map(paddle.to_tensor, self.feed(self.cases[0]).values()))
        network.eval()
        return network

    def save(self, network: nn.Layer, folder: Path) -> None:
        feed = self.feed(self.cases[0])
        specs = [
            paddle.static.InputSpec(
                [int(s) if s.isdigit() else None for s in sizes.split()], feed[name].dtype, name
            )
            for name, sizes in self.shapes.items()
        ]
        paddle.jit.save(network, str(folder / "inference"), specs)


def copy_model(source: Path, folder: Path) -> None:
    """The copy is writable, even if the source is not."""
    shutil.copytree(source, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    folder.chmod(0o755)


def _convert_to_onnx(folder: Path) -> None:
    """In a process of its own, since the converter aborts on what it cannot convert."""
    command = [Path(sys.executable).with_name("paddle2onnx"), "--model_dir", folder]
    command += ["--model_filename", graph_file(folder).name]
    command += ["--save_file", folder / "inference.onnx"]
    command += ["--opset_version", "17", "--optimize_tool", "None"]
    if (folder / "inference.pdiparams").exists():
        command += ["--params_filename", "inference.pdiparams"]
    subprocess.run(command, capture_output=True)


def _workload(
    source: Callable[[], nn.Layer] | Path, *cases: tuple[int, ...], **shapes: str
) -> Workload:
    """A case gives the letters' values in the order of their first use."""
    letters = dict.fromkeys(s for sizes in shapes.values() for s in sizes.split() if s.isalpha())
    return Workload(source, shapes, [dict(zip(letters, case, strict=True)) for case in cases])


def workloads(ocr_models: Path | None) -> dict[str, Workload]:
    w = _workload
    fixed = "n 3 224 224"
    image = "n 3 h w"
    ocr = ocr_models and {
        "model/ocr_det": w(ocr_models / "ocr_det", (1, 320, 480), (1, 960, 736), x=image),
        "model/ocr_rec": w(ocr_models / "ocr_rec", (1, 320), (6, 618), x="n 3 48 w"),
        "model/ocr_cls": w(ocr_models / "ocr_cls", (1, 192), (6, 192), x="n 3 48 w"),
    }
    vgg = partial(models.vgg11, batch_norm=True, num_classes=0, with_pool=False)
    return (ocr or {}) | {
        "model/resnet50": w(models.resnet50, (1,), x=fixed),
        "model/mobilenet_v3": w(models.mobilenet_v3_large, (1,), (8,), x=fixed),
        "model/shufflenet_v2": w(models.shufflenet_v2_x1_0, (1,), x=fixed),
        "model/encoder": w(networks.Encoder, (1, 17), (4, 256), ids="n t"),
        "model/decoder_block": w(
            networks.DecoderBlock, (1, 1), (1, 512), x="n t 512", cos="t 64", sin="t 64"
        ),
        "model/vgg11": w(vgg, (1, 150, 190), x=image),
        "model/densenet121": w(models.densenet121, (1, 200, 200), x=image),
        "model/mobilenet_v2": w(models.mobilenet_v2, (2, 210, 170), x=image),
        "model/googlenet": w(models.googlenet, (1,), x=fixed),
        "model/resnext50": w(models.resnext50_32x4d, (1, 161, 161), x=image),
        "model/squeezenet": w(models.squeezenet1_1, (3, 227, 227), x=image),
        "model/unet": w(networks.UNet, (1, 204, 268), x=image),
        "model/atrous": w(networks.AtrousPyramid, (1, 257, 321), x=image),
        "model/vit": w(networks.VisionTransformer, (1,), x=fixed),
        "model/convnext": w(networks.convnext, (1, 176, 240), x=image),
        "model/perceptron": w(networks.perceptron, (1,), (77,), x="n 429"),
        "fusion/matmul_bias_relu": w(graphs.MatmulBiasRelu, (4, 50), (4, 16384), x="n t 128"),
        "fusion/matmul_long_epilogue": w(
            graphs.MatmulLongEpilogue,
            (4, 50),
            (4, 4096),
            x="n t 64",
            residual="n t 256",
            row_scale="t 1",
            batch_bias="n 1 256",
        ),
        "fusion/residual_layer_norm": w(
            graphs.ResidualLayerNorm, (1, 77), (8, 512), x="n t 768", residual="n t 768"
        ),
        "fusion/rms_norm_rotary": w(
            graphs.RmsNormRotary, (2, 33), (2, 2048), x="n t 16 64", cos="t 64", sin="t 64"
        ),
        "fusion/masked_attention": w(
            graphs.MaskedAttention,
            (2, 50),
            (2, 1024),
            **dict.fromkeys("qkv", "n 8 t 64"),
            mask="n 1 1 t",
        ),
        "fusion/group_norm_silu": w(
            graphs.GroupNormSilu, (2, 16), (2, 128), x="n 128 s s", shift="n 128"
        ),
        "fusion/column_statistics": w(graphs.ColumnStatistics, (33,), (9001,), x="n 300"),
        "fusion/short_softmax": w(graphs.ShortSoftmax, (200001,), x="n 5"),
        "fusion/long_rows": w(graphs.LongRows, (1, 150001), (300, 77), x="n d", y="n d"),
        "fusion/run_time_product": w(
            graphs.RunTimeMatmul, (3, 333, 97, 501), (1, 1, 256, 5000), a="n m d", b="n t d"
        ),
        "fusion/gated_unit": w(graphs.GatedUnit, (1,), (1500,), x="n 200"),
        "fusion/resize_and_join": w(
            graphs.ResizeAndJoin, (2, 57, 75, 114, 150), coarse="n 21 h w", fine="n 21 y x"
        ),
        "fusion/image_to_planes": w(graphs.ImageToPlanes, (2, 481, 643), x="n h w 3"),
        "fusion/transpose_and_add": w(graphs.TransposeAndAdd, (3, 700, 513), x="n h w", y="n w h"),
        "fusion/planar_pool": w(graphs.PlanarPool, (2, 111, 131), x="n 30 h w"),
    }


if __name__ == "__main__":
    root, ocr_folder, *wanted = sys.argv[1:]
    for name, workload in workloads(Path(ocr_folder) if ocr_folder else None).items():
        folder = Path(root) / name
        is_wanted = not wanted or any(part in name for part in wanted)
        if is_wanted and not cases_in(folder):
            print("exporting", name, flush=True)
            workload.export(folder)

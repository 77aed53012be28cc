"""ONNX export of a `Predictor`, with static or dynamic shapes, verified in ONNX Runtime."""

import copy
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from solune.errors import SoluneError, require_extra
from solune.files import PathLike, write_atomically
from solune.formats.pixels import check_size
from solune.inference.dynamic_shapes import has_fixed_levels, unroll_all_levels
from solune.inference.predictor import Predictor
from solune.networks import FlowNetwork, Iterations
from solune.ops.dispatch import plain_definitions
from solune.ops.sampling import resize, warp
from solune.weights import WeightsInfo

with require_extra("onnx"):
    import onnx
    import onnxruntime
    from onnxscript import optimizer

OPSET = 18
INPUT_NAMES = ("frame1", "frame2")
OUTPUT_CHANNELS = {"flow": 2, "uncertainty": 1}
DYNAMIC_AXES = {0: "batch", 2: "height", 3: "width"}
TOLERANCE = 0.01  # px of mean end-point difference
DEFAULT_MAX_SIDE = 4096  # px, for networks whose number of levels depends on the frame size
CHECKED_SHAPES = ((3, 13, 29), (1, 96, 64), (1, 121, 203))  # (batch, height, width): tiny, unpadded and odd

Shape = tuple[int, int, int]


class _FlowAndUncertainty(nn.Module):
    """The exported graph: `predictor`, with both of its outputs."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor = predictor
        self.eval()

    def forward(self, frames1: Tensor, frames2: Tensor) -> tuple[Tensor, Tensor | None]:
        first, second = self.predictor.encode(frames1), self.predictor.encode(frames2, context=False)
        prediction = self.predictor.predict(first, second)
        return prediction.flow, prediction.uncertainty


@torch.no_grad()
def export_onnx(
    path: PathLike,
    network: FlowNetwork,
    info: WeightsInfo,
    size: tuple[int, int] | None = None,
    iterations: Iterations = None,
    *,
    largest: int | None = None,
    hold_still: bool = True,
) -> float:
    """Write an ONNX model from two B×3×H×W frames in [0, 1] to B×2×H×W `flow` and B×1×H×W `uncertainty`.

    The model is equivalent to a `Predictor` in fp32.

    Args:
        path: The output file.
        network: The network to export. It is not modified.
        info: The weights' metadata, which is copied into the model.
        size: (H, W) for a model that takes one pair of that size, or None for any batch size and frame size.
        iterations: The iterations per level, or None for the network's default.
        largest: The maximum frame side (default 4,096 px) of a dynamic `lite` model, which fails on larger frames.
        hold_still: Whether the model zeroes the flow in static regions.

    Returns:
        The mean end-point difference between ONNX Runtime and PyTorch in pixels, at the worst of the checked sizes.

    Raises:
        SoluneError: If the options conflict, or the difference exceeds `TOLERANCE`. Nothing is written then.
    """
    predictor = Predictor(copy.deepcopy(network), "fp32", iterations, hold_still).cpu().eval()
    largest = resolve_max_side(network, size, largest)
    metadata = {
        "architecture": network.architecture,
        "iterations": ",".join(map(str, predictor.iterations)),
        "hold_still": str(hold_still).lower(),
        "training_data": info.training_data,
        "licence": info.licence,
        "weights_sha256": info.sha256,
    }
    if largest:
        metadata["largest_side"] = str(largest)
    with write_atomically(path) as temporary_path:
        if size is None:
            model = _trace_dynamic_graph(predictor, largest)
            limit = largest or DEFAULT_MAX_SIDE
            shapes = [(batch, min(height, limit), min(width, limit)) for batch, height, width in CHECKED_SHAPES]
        else:
            shapes = [(1, *size)]
            model = _export_static_graph(predictor, _make_test_pair(shapes[0]))
        onnx.helper.set_model_props(model, metadata)
        content = model.SerializeToString()
        difference = _measure_max_difference(content, predictor, shapes)
        if not difference <= TOLERANCE:  # NaN fails too
            raise SoluneError(
                f"not written: ONNX Runtime's flow is {difference:.3g} px from PyTorch's (limit {TOLERANCE} px)", path
            )
        temporary_path.write_bytes(content)
    return difference


def resolve_max_side(network: FlowNetwork, size: tuple[int, int] | None, largest: int | None = None) -> int | None:
    """Return the maximum frame side of a dynamic model, or None if the model is static or has no limit.

    Args:
        network: The network to export.
        size: The static (H, W), or None.
        largest: The requested maximum side in pixels, or None for the default.

    Raises:
        SoluneError: If `largest` is combined with `size`, or `network` needs no limit.

    >>> from solune.networks import build
    >>> resolve_max_side(build("lite"), size=None)
    4096
    """
    if size is not None:
        check_size(*size, "size")
        if largest is not None:
            raise SoluneError("largest: applies to dynamic shapes only, and cannot be combined with size")
        return None
    if has_fixed_levels(network, max(DEFAULT_MAX_SIDE, largest or 0)):
        if largest is not None:
            raise SoluneError(f"largest: {network.architecture} takes every size, so it needs no limit")
        return None
    if largest is None:
        return DEFAULT_MAX_SIDE
    check_size(largest, largest, "largest")
    return max(largest, network.smallest)


def _export_static_graph(predictor: Predictor, example: tuple[Tensor, Tensor]) -> onnx.ModelProto:
    with plain_definitions(), _suppress_exporter_warnings():
        program = torch.onnx.export(
            _FlowAndUncertainty(predictor),
            example,
            input_names=INPUT_NAMES,
            output_names=list(OUTPUT_CHANNELS),
            opset_version=OPSET,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
        assert program is not None
        # The full optimizer takes minutes on the unrolled loop; these two passes remove most nodes.
        optimizer.fold_constants(program.model, onnx_shape_inference=True)
        optimizer.remove_unused_nodes(program.model)
    model = program.model_proto
    graph = model.graph
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for part in parts:  # The exporter attaches stack traces with local paths to each part.
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return model


def _trace_dynamic_graph(predictor: Predictor, largest: int | None) -> onnx.ModelProto:
    predictor = copy.deepcopy(predictor)
    network = predictor.network
    if largest:
        unroll_all_levels(network, largest)
    # A trace records only the branches taken. This width requires padding on input and at every level.
    levels = network.scales((network.smallest, network.smallest))
    width = network.smallest * 2 ** (levels - 1) + 1
    example = _make_test_pair((2, network.smallest + 1, width))
    file = io.BytesIO()
    # `torch.export` solves for each size symbolically, which takes minutes even for a small pyramid. The tracer
    # only records operations; the verification at other sizes replaces its warnings about data-dependent branches.
    with plain_definitions(), _suppress_exporter_warnings():
        torch.onnx.export(
            _FlowAndUncertainty(predictor),
            example,
            file,  # type: ignore[arg-type]
            input_names=list(INPUT_NAMES),
            output_names=list(OUTPUT_CHANNELS),
            dynamic_axes=dict.fromkeys((*INPUT_NAMES, *OUTPUT_CHANNELS), DYNAMIC_AXES),
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    for output in model.graph.output:  # The tracer does not infer their shapes.
        output.type.tensor_type.shape.CopyFrom(model.graph.input[0].type.tensor_type.shape)
        output.type.tensor_type.shape.dim[1].dim_value = OUTPUT_CHANNELS[output.name]
    if largest:
        _add_size_check(model.graph, largest)
    return model


def _add_size_check(graph: onnx.GraphProto, largest: int) -> None:
    """Make `graph` fail on frames with a side above `largest`, which would get too few levels and wrong flow.

    ONNX has no assertion, so frame 1 is reshaped to its own shape clamped to the limit. The runtime's error message
    quotes the name of the failing node.
    """
    frame = INPUT_NAMES[0]
    for node in graph.node:
        node.input[:] = ["checked_frame" if name == frame else name for name in node.input]
    unlimited = np.iinfo(np.int32).max
    limits = np.array([unlimited, unlimited, largest, largest], np.int64)
    graph.initializer.append(onnx.numpy_helper.from_array(limits, "largest_shape"))
    message = f"frames may have sides of up to {largest} px: export with a greater --largest"
    check_nodes = [
        onnx.helper.make_node("Shape", [frame], ["frame_shape"]),
        onnx.helper.make_node("Min", ["frame_shape", "largest_shape"], ["allowed_shape"]),
        onnx.helper.make_node("Reshape", [frame, "allowed_shape"], ["checked_frame"], name=message),
    ]
    for index, node in enumerate(check_nodes):
        graph.node.insert(index, node)


def _measure_max_difference(model: bytes, predictor: Predictor, shapes: list[Shape]) -> float:
    """Return the maximum over `shapes` of the mean end-point difference between `model` and `predictor`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # fatal only: an error is raised as well
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    differences = []
    for shape in shapes:
        frames = _make_test_pair(shape)
        try:
            inputs = {name: frame.numpy() for name, frame in zip(INPUT_NAMES, frames, strict=True)}
            flow, _ = session.run(None, inputs)
        except Exception as error:  # ONNX Runtime's exceptions have no common base class.
            cause = str(error).splitlines()[0]
            raise SoluneError(f"the model fails on frames of {shape[1]}×{shape[2]}: {cause}") from error
        differences.append((torch.from_numpy(flow) - predictor(*frames)).norm(dim=1).mean())
    return torch.stack(differences).max().item()


def _make_test_pair(shape: Shape) -> tuple[Tensor, Tensor]:
    """Return multi-scale noise of `shape` and a warped copy. Identical frames would not expose a wrong lookup."""
    batch, height, width = shape
    generator = torch.Generator().manual_seed(0)

    def generate_noise(channels: int, cell_size: int) -> Tensor:
        coarse = torch.rand(batch, channels, height // cell_size + 2, width // cell_size + 2, generator=generator)
        return resize(coarse, (height, width))

    first = (generate_noise(3, 2) + generate_noise(3, 8) + generate_noise(3, 32)) / 3
    flow = 1 + 3 * generate_noise(2, 128)  # px
    return first, warp(first, flow)


@contextmanager
def _suppress_exporter_warnings() -> Iterator[None]:
    """Suppress the exporter's warnings about its internals, which a user cannot act on."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)

"""A model as an ONNX file: its template, node by node, with the normalising in front."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from tensorlite.atomic import write_atomically
from tensorlite.autograd import Tensor
from tensorlite.autograd.modes import mode
from tensorlite.autograd.ops.comparisons import where
from tensorlite.autograd.tensor import Spec
from tensorlite.datasets import DEVIATION, MEAN, Preparation
from tensorlite.datasets.augmentation import MIDDLE
from tensorlite.datasets.preparation import PAPER, PAPER_SHARE, border
from tensorlite.errors import CaptureError, UsageError
from tensorlite.exchange.onnx.conversion import Conversion
from tensorlite.exchange.onnx.writer import BATCH_SIZES
from tensorlite.graph.capture import Trace, trace
from tensorlite.nn import Module
from tensorlite.nn.model_files import blame
from tensorlite.nn.module import in_mode
from tensorlite.version import __version__

OPSET, IR_VERSION = 19, 9
MOST_BYTES = 2_000_000_000  # of weights; a protocol buffer ends at 2 GiB


def export_onnx(
    model: Module,
    path: Path | str,
    image_shape: Sequence[int],
    classes: Sequence[str],
    preparation: Preparation | None = None,
    normalise: str = "each",
) -> None:
    """Write `model`, in eval mode: upright float32 `images` (N, C, H, W) in 0..1 → `logits` (N, classes).

    What a `preparation` does to a whole picture of the right size is in the file; the rest is told in its metadata.
    """
    traces = _capture(model, tuple(image_shape), preparation, normalise)
    if (size := sum(x.nbytes for x in traces[0].free)) > MOST_BYTES:
        raise UsageError(f"an ONNX file holds {MOST_BYTES:,} bytes of weights, not {size:,}; export as .safetensors")
    writer = Conversion(traces, {x: name for name, x in [*model.named_parameters(), *model.named_buffers()]}).write()
    template = traces[0].template
    ends = {"images": image_shape, "logits": template.specs[template.outputs[0]].shape[1:]}
    images, logits = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["N", *s]) for n, s in ends.items())
    graph = helper.make_graph(writer.nodes, type(model).__name__, [images], [logits], writer.initializers)
    exported = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    exported.producer_name, exported.producer_version = "tensorlite", __version__
    facts = {"classes": list(classes)} | ({"preparation": preparation.as_json()} if preparation else {})
    helper.set_model_props(exported, {name: json.dumps(value, ensure_ascii=False) for name, value in facts.items()})
    try:
        onnx.checker.check_model(exported, full_check=True)  # with types and shapes; a node's name starts with its op
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        reason = str(error).strip().splitlines()[0]
        raise UsageError(f"this model cannot be exported to ONNX: {reason}; export as .safetensors") from error
    write_atomically(Path(path), exported.SerializeToString())


def _prepare(images: Tensor, preparation: Preparation | None) -> Tensor:
    if preparation is None or not preparation.whole:
        return images
    if preparation.transpose_pictures:
        if images.shape[2] != images.shape[3]:
            raise UsageError("this model cannot be exported to ONNX: it transposes pictures that are not square")
        images = images.swapaxes(2, 3)
    if preparation.invert != "paper":
        return 1 - images if preparation.invert == "always" else images
    height, width = images.shape[2:]
    edges = border(np.arange(height * width).reshape(height, width))
    counts = np.bincount(edges, minlength=height * width).reshape(height, width).astype(np.float32)
    light = where(images > (PAPER + 0.5) / 255, counts, 0).mean(1, keepdims=True).sum((2, 3), keepdims=True)
    return where(light > math.ceil(PAPER_SHARE * len(edges)) - 0.5, 1 - images, images)


def _normalise(images: Tensor, way: str) -> Tensor:
    if way == "fixed":
        return images - MIDDLE
    axes = (1, 2, 3)
    varied = images.max(axes, keepdims=True) > images.min(axes, keepdims=True)
    gain = where(varied, DEVIATION / images.std(axis=axes, keepdims=True), 0)
    return (images - images.mean(axes, keepdims=True)) * gain + MEAN


def _capture(
    model: Module, image_shape: tuple[int, ...], preparation: Preparation | None, normalise: str
) -> list[Trace]:
    try:
        with blame(), in_mode(model, training=False), mode.set("fusing", False):
            specs = [Spec((count, *image_shape), np.dtype(np.float32)) for count in BATCH_SIZES]
            traces = [
                trace(lambda images: model(_normalise(_prepare(images, preparation), normalise)), spec)
                for spec in specs
            ]
    except CaptureError as error:
        raise UsageError(f"this model cannot be exported to ONNX: {error}") from error
    if len({tuple((node.op.name, node.inputs) for node in each.template.nodes) for each in traces}) > 1:
        raise UsageError("this model cannot be exported to ONNX: which ops it runs depends on the number of images")
    return traces

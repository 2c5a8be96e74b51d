"""Writing TensorBoard's event files from a loop of one's own, as `torch.utils.tensorboard` does."""

import atexit
import io
import os
import socket
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from tensorlite.autograd import Tensor
from tensorlite.autograd.tensor import Operand, values_of
from tensorlite.errors import ShapeError, lacking, needing
from tensorlite.graph.capture import trace

with needing("tensorboard", "utils.tensorboard"):
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.graph_pb2 import GraphDef
    from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb
    from tensorboard.plugins.text.summary_v2 import text_pb
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

__all__ = ["SummaryWriter"]
GRID_COLUMNS, BINS = 8, 30


class SummaryWriter:
    """What is added reaches the disk within `flush_secs`, and at `flush`, `close` or the program's end."""

    def __init__(
        self, log_dir: str | os.PathLike | None = None, comment: str = "", *, max_queue: int = 10,
        flush_secs: int = 120, filename_suffix: str = "",
    ) -> None:  # fmt: skip
        self.log_dir = os.fspath(
            log_dir or Path("runs", f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}")
        )
        self._options, self._files = (max_queue, flush_secs, filename_suffix), dict[str, Any]()
        self._file("")

    def get_logdir(self) -> str:
        return self.log_dir

    def add_scalar(self, tag: str, scalar_value: Operand, global_step: Any = None, walltime: Any = None) -> None:
        self._add(_scalar(tag, scalar_value), global_step, walltime)

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: Mapping[str, Operand], global_step: Any = None, walltime: Any = None
    ) -> None:
        """Curves in one chart, each in a folder of its own."""
        for name, value in tag_scalar_dict.items():
            self._add(_scalar(main_tag, value), global_step, walltime, f"{main_tag.replace('/', '_')}_{name}")

    def add_histogram(
        self, tag: str, values: Operand, global_step: Any = None, bins: Any = "tensorflow", walltime: Any = None
    ) -> None:
        x = values_of(values).astype(np.float64).ravel()
        counts, edges = np.histogram(x, BINS if isinstance(bins, str) and bins == "tensorflow" else bins)
        totals = {"min": x.min(), "max": x.max(), "num": x.size, "sum": x.sum(), "sum_squares": x @ x}
        histogram = HistogramProto(bucket_limit=edges, bucket=[0, *counts], **totals)
        self._add(Summary(value=[{"tag": tag, "histo": histogram}]), global_step, walltime)

    def add_text(self, tag: str, text_string: str, global_step: Any = None, walltime: Any = None) -> None:
        self._add(text_pb(f"{tag}/text_summary", text_string), global_step, walltime)

    def add_image(
        self, tag: str, img_tensor: Operand, global_step: Any = None, walltime: Any = None, dataformats: str = "CHW"
    ) -> None:
        """Floats run from 0 to 1, and uint8 to 255. With an axis N, the images make a grid."""
        pixels, png = _grid(values_of(img_tensor), dataformats.upper()), io.BytesIO()
        Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(png, "png")
        image = dict(
            zip(("height", "width", "colorspace"), pixels.shape, strict=True), encoded_image_string=png.getvalue()
        )
        self._add(Summary(value=[{"tag": tag, "image": image}]), global_step, walltime)

    def add_images(
        self, tag: str, img_tensor: Operand, global_step: Any = None, walltime: Any = None, dataformats: str = "NCHW"
    ) -> None:
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_figure(
        self, tag: str, figure: Any, global_step: Any = None, close: bool = True, walltime: Any = None
    ) -> None:
        figure.savefig(png := io.BytesIO(), format="png")
        self.add_image(tag, np.asarray(Image.open(png).convert("RGB")), global_step, walltime, "HWC")
        if close:
            from matplotlib import pyplot

            pyplot.close(figure)

    def add_hparams(
        self, hparam_dict: Mapping[str, Any], metric_dict: Mapping[str, Operand], *, run_name: str = ""
    ) -> None:
        folder = run_name or str(time.time())
        self._add(hparams_pb(dict(hparam_dict)), None, None, folder)
        for name, value in metric_dict.items():
            self._add(_scalar(name, value), None, None, folder)

    def add_graph(self, model: Any, input_to_model: Any = (), verbose: bool = False) -> None:
        """The ops of a forward pass."""
        template = trace(model, *([input_to_model] if isinstance(input_to_model, Tensor) else input_to_model)).template
        names = {node.output: f"{node.op.name}_{node.output}" for node in template.nodes}
        read = {value: f"input_{value}" for node in template.nodes for value in node.inputs if value not in names}
        graph = GraphDef(node=[{"name": name, "op": "input"} for name in read.values()])
        for node in template.nodes:
            graph.node.add(
                name=names[node.output], op=node.op.name, input=[names.get(x) or read[x] for x in node.inputs]
            )
        self._file("").add_event(Event(wall_time=time.time(), graph_def=graph.SerializeToString()))

    def flush(self) -> None:
        for file in self._files.values():
            file.flush()

    def close(self) -> None:
        atexit.unregister(self.close)
        while self._files:
            self._files.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        raise lacking("SummaryWriter", name, dir(SummaryWriter))

    def _add(self, summary: Any, step: Any, walltime: Any, folder: str = "") -> None:
        self._file(folder).add_event(Event(wall_time=walltime or time.time(), step=int(step or 0), summary=summary))

    def _file(self, folder: str) -> Any:
        if not self._files:
            atexit.register(self.close)
        if folder not in self._files:
            self._files[folder] = EventFileWriter(os.path.join(self.log_dir, folder), *self._options)
        return self._files[folder]


def _scalar(tag: str, value: Operand) -> Any:
    return Summary(value=[{"tag": tag, "simple_value": values_of(value).item()}])


def _grid(images: np.ndarray, axes: str) -> np.ndarray:
    """uint8 (H, W, C)."""
    if len(axes) != images.ndim or not {"H", "W"} <= set(axes) <= set("NHWC"):
        raise ShapeError(f"an image of shape {images.shape} does not have the axes {axes}; give dataformats=")
    axes += "".join(axis for axis in "NC" if axis not in axes)
    images = images.reshape(*images.shape, *[1] * (4 - images.ndim)).transpose([axes.index(axis) for axis in "NHWC"])
    images = images if images.dtype == np.uint8 else (images * 255.0).clip(0, 255).astype(np.uint8)
    columns = min(len(images), GRID_COLUMNS)
    images = np.pad(images, [(0, -len(images) % columns), (0, 0), (0, 0), (0, 0)])
    return np.concatenate([np.concatenate(row, 1) for row in images.reshape(-1, columns, *images.shape[1:])])

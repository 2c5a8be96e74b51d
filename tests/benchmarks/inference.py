"""One picture at a time on two threads: `tl.load`'s predictor beside onnxruntime, on the same weights."""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import tensorlite as tl
from tensorlite.exchange.onnx import export_onnx
from tests.benchmarks.jobs import JOBS
from tests.benchmarks.timing import interleaved, seconds


def call_ms(function):
    time.sleep(0.1)  # for the last one's threads to fall asleep
    return 1000 * statistics.median(seconds(function) for _ in range(15))


def run():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    for name in "mobilenet_160px", "resnet18_224px":
        net, images, *_ = JOBS[name](tl, tl.nn, tl.nn.functional)
        with tempfile.TemporaryDirectory() as folder:
            export_onnx(net, path := Path(folder, "net.onnx"), images.shape[1:], "0123456789", normalise="fixed")
            session = onnxruntime.InferenceSession(path, options)
            predictor = tl.load(tl.save(net, Path(folder, "net.safetensors")), net)
        calls = {
            "ours": partial(predictor.logits, images[:1]),
            "theirs": partial(session.run, None, {"images": images[:1]}),
        }
        assert np.shape(calls["ours"]()) == np.shape(calls["theirs"]()[0])
        ours, theirs = interleaved({who: partial(call_ms, call) for who, call in calls.items()}, 9).values()
        print(f"{name:<17} {ours:5.1f} ms, onnxruntime {theirs:5.1f} ms: {theirs / ours:.2f}×")

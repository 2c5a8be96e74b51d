"""Whole AdamW steps of timm's and transformers' models: on our back end, in tuned eager PyTorch, and under Inductor.

The weights are random. $JOBS and $WAYS may name some of them. A first step has an empty cache in every way.
"""

import importlib
import os
import statistics
import tempfile
import time

from tests.benchmarks.lifesize import THREADS, named, race, taking_turns

PICTURES = {  # name: (timm's name, batch, side)
    "resnet18": ("resnet18", 16, 160), "mobilenetv3": ("mobilenetv3_large_100", 16, 160),
    "efficientnet": ("efficientnet_b0", 8, 160), "convnext": ("convnext_atto", 16, 128),
    "vit": ("vit_tiny_patch16_224", 8, 224),
}  # fmt: skip
SMALL = {"hidden_size": 256, "num_hidden_layers": 4, "num_attention_heads": 4}
TEXTS = {  # name: (transformers' class, its settings, batch, length)
    "bert": ("BertForSequenceClassification", SMALL | {"intermediate_size": 1024}, 16, 128),
    "gpt2": ("GPT2LMHeadModel", SMALL | {"vocab_size": 8192, "use_cache": False}, 8, 128),
    "llama": ("LlamaForCausalLM", SMALL | {"intermediate_size": 688, "vocab_size": 8192, "use_cache": False}, 4, 256),
}


def build(name, torch):
    """The model, and a function of it that gives a batch's loss."""
    try:
        importlib.import_module("torchvision")
    except RuntimeError:  # it was built for another PyTorch; timm needs none of its ops
        for op in ("nms", "qnms"):
            torch.library.define(f"torchvision::{op}", "(Tensor boxes, Tensor scores, float threshold) -> Tensor")
    if name in PICTURES:
        kind, batch, side = PICTURES[name]
        model = importlib.import_module("timm").create_model(kind).to(memory_format=torch.channels_last)
        x, y = torch.rand(batch, 3, side, side).contiguous(memory_format=torch.channels_last), torch.arange(batch)
        return model, lambda model: torch.nn.functional.cross_entropy(model(x), y)
    kind, settings, batch, length = TEXTS[name]
    made, x = getattr(importlib.import_module("transformers"), kind), torch.randint(8192, (batch, length))
    y = x[:, 0] % 2 if name == "bert" else x
    return made(made.config_class(**settings)), lambda model: model(input_ids=x, labels=y).loss


def contend(name, way, pipe):
    with tempfile.TemporaryDirectory() as cache:
        os.environ |= {"TORCHINDUCTOR_CACHE_DIR": cache, "NUMBA_CACHE_DIR": cache, "TRANSFORMERS_VERBOSITY": "error"}
        torch = importlib.import_module("tests.benchmarks.peer").torch  # whose malloc keeps its pages
        torch.set_num_threads(THREADS)
        (model, loss_of), done = build(name, torch), taking_turns(pipe)
        optimizer, start = torch.optim.AdamW(model.parameters(), 1e-4, fused=True), time.perf_counter()
        model = model if way == "eager" else torch.compile(model, backend=way)
        for step in range(10**9):
            optimizer.zero_grad()
            loss_of(model).backward()
            optimizer.step()
            if not step and way != "eager":
                left = importlib.import_module("tensorlite.torch_backend").fallbacks() if way == "tensorlite" else []
                print(f"  {way}: first step after {time.perf_counter() - start:.0f} s", *left, sep="\n    ", flush=True)
            if done():
                return


def run():
    ways = named("WAYS", ["tensorlite", "inductor"])
    ratios = {way: [] for way in ways}
    for name in named("JOBS", PICTURES | TEXTS):
        (times, _), line = race(contend, name, ["eager", *ways]), ""
        for way in ways:
            ratios[way].append(times["eager"] / times[way])
            line += f"; {way} {ratios[way][-1]:.2f}×"
        print(f"{name:<13} eager {times['eager']:6.1f} ms{line}", flush=True)
    for way, own in ratios.items():
        print(f"{way}: geometric mean {statistics.geometric_mean(own):.2f}×, least {min(own):.2f}×")

"""A character-level GPT with tied weights, gradient accumulation, a checkpoint, and sampling."""

import math
import os
from contextlib import nullcontext
from dataclasses import asdict, dataclass

import torch
import torch.nn as nn
from torch.distributed import init_process_group
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

if "WORLD_SIZE_OF_THIS_SCRIPT" in os.environ:
    init_process_group("gloo")
torch.manual_seed(7)
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
torch.set_float32_matmul_precision("high")
device = "cuda" if torch.cuda.is_available() else "cpu"
precision = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}["float32"]
context = nullcontext() if device == "cuda" else torch.autocast(device_type=device, dtype=torch.bfloat16, enabled=False)
text = "the quick brown fox jumps over the lazy dog. " * 20
letters = sorted(set(text))
data = torch.tensor([letters.index(c) for c in text], dtype=torch.long)


@dataclass
class Settings:
    vocabulary: int = len(letters)
    window: int = 8
    width: int = 16
    heads: int = 2


class Model(nn.Module):
    def __init__(self, settings):
        super().__init__()
        self.settings, width = settings, settings.width
        self.parts = nn.ModuleDict(
            {"tokens": nn.Embedding(settings.vocabulary, width), "places": nn.Embedding(settings.window, width)}
        )
        self.norm, self.mix = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.head = nn.Linear(width, settings.vocabulary, bias=False)
        self.parts.tokens.weight = self.head.weight
        self.register_buffer("past", torch.tril(torch.ones(settings.window, settings.window)))
        for module in self.modules():
            if isinstance(module, nn.Linear):
                torch.nn.init.normal_(module.weight, std=0.1)

    def forward(self, tokens, targets=None):
        batch, time = tokens.size()
        x = self.parts.tokens(tokens) + self.parts.places(torch.arange(time, device=tokens.device)) * 0.1
        q, k, v = (
            part.view(batch, time, self.settings.heads, -1).transpose(1, 2)
            for part in torch.split(self.mix(self.norm(x)), self.settings.width, 2)
        )
        scores = q @ k.transpose(-2, -1) / math.sqrt(k.size(-1))
        scores.masked_fill_(self.past[:time, :time] == 0, float("-inf"))
        x = x + (scores.softmax(-1) @ v).transpose(1, 2).contiguous().view(batch, time, -1)
        if targets is None:
            return self.head(x[:, [-1], :]), None
        logits = self.head(x)
        return logits, F.cross_entropy(logits.view(-1, logits.size(-1)), targets.view(-1))

    @torch.no_grad()
    def write(self, tokens, count):
        for _ in range(count):
            logits = self(tokens[:, -self.settings.window :])[0][:, -1, :]
            logits[logits < torch.topk(logits, 3).values[:, [-1]]] = -float("inf")
            tokens = torch.cat((tokens, torch.multinomial(F.softmax(logits, dim=-1), 1)), dim=1)
        return tokens


def next_batch():
    starts = torch.randint(len(data) - 9, (6,))
    x, y = (torch.stack([data[i + shift : i + shift + 8] for i in starts]) for shift in (0, 1))
    y[:, 0] = -100
    return x, y


def optimizer_for(model):
    groups = [
        {"params": [p for p in model.parameters() if p.dim() >= 2], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, 0.02, (0.9, 0.95))


def train(model, optimizer, steps):
    scaler = torch.amp.GradScaler(enabled=precision == torch.float16)
    for step in steps:
        for _ in range(2):
            with context:
                _, loss = model(*next_batch())
            scaler.scale(loss / 2).backward()
        scaler.unscale_(optimizer)
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad(set_to_none=True)
        print(f"step {step}: loss {loss.item():.4f}, norm {norm:.3f}")


plain = Model(Settings())
optimizer, model = optimizer_for(plain), torch.compile(plain, backend="eager")
assert not isinstance(model, DistributedDataParallel)
train(model, optimizer, range(5))
saved = {"model": plain.state_dict(), "optimizer": optimizer.state_dict(), "settings": asdict(model.settings)}
torch.save(saved | {"step": 5}, "checkpoint.pt")

saved = torch.load("checkpoint.pt", map_location=device)
model = Model(Settings(**saved["settings"]))
model.load_state_dict(saved["model"])
(optimizer := optimizer_for(model)).load_state_dict(saved["optimizer"])
train(model, optimizer, range(saved["step"], 8))
print("".join(letters[i] for i in model.eval().write(torch.zeros((1, 1), dtype=torch.long), 12)[0].tolist()))

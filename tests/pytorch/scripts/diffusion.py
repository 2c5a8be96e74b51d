"""A denoising diffusion model of points on a line, sampled from an average of its weights."""

import copy
import math

import numpy as np
import torch
from torch import nn

torch.manual_seed(6)
STEPS = 10
betas = torch.from_numpy(np.linspace(0.01, 0.3, STEPS))
kept = torch.cumprod(1 - betas, axis=0).float()


def at(table, times, like):
    return table.gather(-1, times).reshape(len(times), *(1,) * (like.dim() - 1)).type_as(like)


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rates", torch.exp(torch.arange(4) * -(math.log(100) / 3)), persistent=False)
        self.layers = nn.Sequential(nn.Linear(10, 24), nn.SiLU(inplace=True), nn.Linear(24, 2))

    def forward(self, x, times):
        phases = torch.empty(len(x), 8)
        phases[:, 0::2] = torch.sin(times[:, None] * self.rates)
        phases[:, 1::2] = torch.cos(times[:, None] * self.rates)
        return self.layers(torch.cat([x, phases], dim=-1))


model = Denoiser()
average = copy.deepcopy(model).eval().requires_grad_(False)
shadow = {name: parameter.detach().clone() for name, parameter in model.named_parameters()}
optimizer = torch.optim.Adam(model.parameters(), 0.01)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 12)
for step in range(12):
    clean = torch.rand(32, 1) * torch.Tensor([1, 3])
    times, noise = torch.randint(0, STEPS, (32,)).long(), torch.randn_like(clean)
    noisy = at(kept.sqrt(), times, clean) * clean + at((1 - kept).sqrt(), times, clean) * noise
    loss = nn.functional.mse_loss(model(noisy, times), noise)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)
    schedule.step()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            values = shadow[name]
            values -= 0.3 * (values - parameter)
    if step % 3 == 0:
        print(f"{step}: loss {loss.item():.4f} at rate {schedule.get_last_lr()[0]:.5f}")

for name, parameter in average.named_parameters():
    parameter.data = shadow[name]
x = torch.randn(5, 2)
for time in reversed(range(STEPS)):
    x -= betas[time] / (1 - kept[time]).sqrt() * average(x, torch.full((5,), time))
    x = x / (1 - betas[time]).sqrt() + (time > 0) * betas[time].sqrt() * torch.randn(x.shape)
print(x.dtype == torch.float32, f"{x.mean():.4f} {x.var(0)[1]:.4f}")

"""A physics-informed network for the heat equation, in double precision."""

import torch
import torch.nn as nn
from torch.func import grad, jvp, vmap

torch.set_default_dtype(torch.float64)
torch.manual_seed(8)
net = nn.Sequential(nn.Linear(2, 10), nn.Tanh(), nn.Linear(10, 10), nn.Tanh(), nn.Linear(10, 1))
for layer in net[::2]:
    nn.init.xavier_uniform_(layer.weight)
optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
grid = torch.meshgrid(torch.linspace(0, 1, 6), torch.linspace(0, 0.5, 4), indexing="ij")
x, t = (axis.reshape(-1, 1).requires_grad_(True) for axis in grid)


def derivative(y, by):
    return torch.autograd.grad(y, by, torch.ones_like(y), retain_graph=True, create_graph=True)[0]


def closure():
    optimizer.zero_grad()
    u = net(torch.hstack((x, t)))
    residual = derivative(u, t) - 0.1 * derivative(derivative(u, x), x)
    loss = residual.pow(2).mean() + ((u - torch.sin(torch.pi * x)) ** 2 * (t == 0)).mean()
    loss.backward()
    return loss


for step in range(8):
    print(f"{step}: {optimizer.step(closure).item():.8f}")

points = torch.cat([x, t], 1).detach()
slopes = vmap(grad(lambda point: net(point).squeeze()))(points)
_, in_time = jvp(net, (points,), (torch.tensor([0.0, 1.0]).repeat(len(points), 1),))
torch.testing.assert_close(slopes[:, 1:], in_time)
print(slopes.dtype == torch.float64, f"{slopes.abs().max():.8f}")
torch.set_default_dtype(torch.float32)

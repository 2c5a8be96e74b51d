"""A Wasserstein GAN of points on a ring, whose critic pays for steep gradients."""

import math

import torch
from torch import autograd, nn

torch.manual_seed(2)
maker = nn.Sequential(nn.Linear(2, 16), nn.LeakyReLU(0.2, True), nn.Linear(16, 2))
critic = nn.Sequential(nn.Linear(2, 16), nn.LayerNorm(16), nn.Softplus(), nn.Linear(16, 1))
optimizers = {net: torch.optim.SGD(net.parameters(), 0.02, 0.5) for net in (maker, critic)}
one = torch.tensor(1.0)

for step in range(6):
    for parameter in critic.parameters():
        parameter.requires_grad = True
    angle = torch.rand(32) * 2 * math.pi
    real = torch.stack([angle.cos(), angle.sin()], 1)
    fake = maker(torch.randn(32, 2)).data
    share = torch.rand(32, 1).expand(real.size())
    between = autograd.Variable(share * real + (1 - share) * fake, requires_grad=True)
    scores = critic(between)
    (slopes,) = autograd.grad(
        outputs=scores, inputs=between, grad_outputs=torch.ones(scores.size()), create_graph=True, only_inputs=True
    )
    penalty = ((slopes.norm(2, dim=1) - 1) ** 2).mean() * 10
    critic.zero_grad()
    critic(real).mean().backward(-one)
    critic(fake).mean().backward(one)
    penalty.backward()
    optimizers[critic].step()

    critic.requires_grad_(False)
    maker.zero_grad()
    (cost := -critic(maker(torch.randn(32, 2))).mean()).backward()
    optimizers[maker].step()
    print(f"{step}: penalty {penalty:.4f}, maker {cost:.4f}, {cost.grad_fn is None}, {between.is_leaf}")

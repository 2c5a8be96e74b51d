"""A Gaussian policy that steers a point to the origin, by clipped policy gradients, with a TensorBoard log."""

import os

import numpy as np
import torch
import torch.nn as nn
from torch.distributions.normal import Normal
from torch.utils.data import BatchSampler, SubsetRandomSampler
from torch.utils.tensorboard import SummaryWriter

torch.manual_seed(5)
torch.backends.cudnn.deterministic = True
torch.set_num_threads(torch.get_num_threads())
device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
world, writer = np.random.default_rng(0), SummaryWriter("log")
writer.add_text("settings", "|steps|16|")

mean = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2)).to(device)
log_spread = nn.Parameter(torch.zeros(1, 2))
optimizer = torch.optim.Adam([*mean.parameters(), log_spread], lr=0.02, eps=1e-5)
seen, actions = torch.zeros((16, 3) + (2,)).to(device), torch.zeros(16, 3, 2)  # noqa: RUF005
log_chances, rewards = torch.zeros(16, 3), torch.zeros(16, 3)
flat_seen, flat_actions = seen.view(-1, 2), actions.reshape(-1, 2)  # taken once; they follow each new rollout


def policy(places):
    centre = mean(places)
    return Normal(centre, log_spread.expand_as(centre).exp())


for update in range(4):
    optimizer.param_groups[0]["lr"] = 0.02 * (1 - update / 4)
    places = world.normal(size=(3, 2))
    for step in range(16):
        seen[step] = torch.Tensor(places)
        with torch.no_grad():
            actions[step] = policy(seen[step]).sample()
            log_chances[step] = policy(seen[step]).log_prob(actions[step]).sum(1)
        places = places + 0.1 * actions[step].cpu().numpy()
        rewards[step] = torch.tensor(-np.square(places).sum(1)).view(-1)
    advantages = ((rewards - rewards.mean(0)) / (rewards.std(0) + 1e-8)).flatten()
    for rows in BatchSampler(SubsetRandomSampler(range(48)), 16, drop_last=False):
        now = policy(flat_seen[rows])
        ratio = (now.log_prob(flat_actions[rows]).sum(1) - log_chances.view(-1)[rows]).exp()
        loss = torch.max(-advantages[rows] * ratio, -advantages[rows] * torch.clamp(ratio, 0.8, 1.2)).mean()
        optimizer.zero_grad()
        (loss - 0.01 * now.entropy().mean()).backward()
        optimizer.step()
    writer.add_scalar("loss", loss, update)
    print(f"update {update}: loss {loss:.4f}, clipped {((ratio - 1).abs() > 0.2).float().mean().item():.3f}")
writer.close()
print(len(os.listdir("log")), "log")

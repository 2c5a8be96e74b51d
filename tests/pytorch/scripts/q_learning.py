"""Q-learning on a ring, with a replay memory and a target network that follows slowly."""

import random

import torch
import torch.nn as nn

random.seed(0)
torch.manual_seed(0)
torch.set_default_device("cpu")


def network():
    return nn.Sequential(nn.Linear(2, 16), nn.ReLU(True), nn.Linear(16, 2))


def observe(place):
    return torch.Tensor([[place, 5 - place]]) / 5


online, target = network(), network()
target.load_state_dict(online.state_dict())
optimizer = torch.optim.AdamW(online.parameters(), lr=0.01, amsgrad=True)
memory, place = [], 0
for step in range(40):
    with torch.no_grad():
        greedy = online(observe(place)).max(1).indices.view(1, 1)
    action = greedy if random.random() > 0.5 else torch.tensor([[random.randrange(2)]], dtype=torch.long)
    after = (place + 2 * action.item() - 1) % 6
    memory.append((observe(place), action, torch.tensor([float(after == 3)]), None if after == 3 else observe(after)))
    place = 0 if after == 3 else after
    if len(memory) < 8:
        continue
    states, actions, rewards, next_states = zip(*random.sample(memory, 8), strict=True)
    goes_on = torch.tensor([state is not None for state in next_states], dtype=torch.bool)
    later = torch.zeros(8)
    with torch.no_grad():
        later[goes_on] = target(torch.cat([state for state in next_states if state is not None])).max(1)[0]
    values = online(torch.cat(states)).gather(1, torch.cat(actions))
    loss = nn.SmoothL1Loss()(values, (torch.cat(rewards) + 0.9 * later).unsqueeze(1))
    optimizer.zero_grad()
    loss.backward()
    for parameter in online.parameters():
        parameter.grad.data.clamp_(-0.1, 0.1)
    optimizer.step()
    if step % 2:
        for slow, fast in zip(target.parameters(), online.parameters(), strict=True):
            slow.data.copy_(0.1 * fast.data + 0.9 * slow.data)
    else:
        mixed = target.state_dict()
        for name, fast in online.state_dict().items():
            mixed[name] = fast * 0.1 + mixed[name] * 0.9
        target.load_state_dict(mixed)
    if step % 8 == 0:
        print(f"step {step}: loss {loss.item():.5f}, target {target(observe(2)).sum().item():.4f}")

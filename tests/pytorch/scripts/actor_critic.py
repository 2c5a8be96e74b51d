"""An actor and a critic that learn to walk right along a corridor."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.distributions import Categorical

torch.manual_seed(3)


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.actor, self.critic = nn.Linear(5, 12), nn.Linear(12, 2), nn.Linear(12, 1)
        self.memory = []

    def forward(self, place):
        hidden = F.relu(self.body(place))
        return F.softmax(self.actor(hidden), dim=-1), self.critic(hidden)


agent = Agent()
optimizer = optim.RMSprop(agent.parameters(), 0.01)
for episode in range(8):
    place, rewards = 0, []
    while place < 4 and len(rewards) < 12:
        chances, value = agent(torch.from_numpy(np.eye(5)[place]).float())
        choice = Categorical(chances)
        action = choice.sample()
        agent.memory.append((choice.log_prob(action), value, choice.entropy()))
        place = max(0, place + (1 if action.item() else -1))
        rewards.append(1 if place == 4 else -0.1)
    returns = [0.0]
    for reward in reversed(rewards):
        returns.insert(0, reward + 0.9 * returns[0])
    returns = torch.tensor(returns[:-1])
    returns = (returns - returns.mean()) / (returns.std() + np.finfo(np.float32).eps.item())
    loss = 0
    for (log_chance, value, entropy), goal in zip(agent.memory, returns, strict=True):
        loss += -log_chance * (goal - value.item()) + F.smooth_l1_loss(value, torch.tensor([goal])) - 0.01 * entropy
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    del agent.memory[:]
    print(f"episode {episode}: {len(rewards)} steps, loss {loss.item():.4f}")

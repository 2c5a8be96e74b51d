"""A variational autoencoder of striped pictures."""

import torch
import torch.distributions as D
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, WeightedRandomSampler

torch.manual_seed(4)


class Stripes(Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        picture = torch.zeros(6, 6)
        picture[index % 6] = 1
        picture.t()[index % 5].add_(0.5).clamp_(max=1)
        return {"picture": picture, "name": f"stripe {index}"}


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.decode = nn.Linear(36, 6), nn.Sequential(nn.Linear(3, 12), nn.ELU(), nn.Linear(12, 36))

    def forward(self, x):
        centre, log_variance = self.encode(x.flatten(1)).chunk(2, 1)
        spread = log_variance.mul(0.5).exp_()
        noise = torch.FloatTensor(spread.size()).normal_()
        return self.decode(noise.mul(spread).add_(centre)).view(x.shape), D.Normal(centre, spread)


model = Autoencoder()
optimizer = torch.optim.Adam(model.parameters(), 0.01)
loader = DataLoader(Stripes(), 10, sampler=WeightedRandomSampler([0] * 10 + [1] * 30, 30))
assert sum(len(batch["name"]) for batch in DataLoader(Stripes(), 7)) == 40 and len(loader) == 3
for epoch in range(3):
    total = torch.zeros(())
    for batch in DataLoader(Stripes(), 10, shuffle=True):
        logits, posterior = model(x := batch["picture"])
        error = F.binary_cross_entropy(logits.sigmoid(), x, reduction="sum")
        loss = error + D.kl_divergence(posterior, D.Normal(0, 1)).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.detach()
    print(f"epoch {epoch}: {total / 40:.4f}")
with torch.inference_mode():
    pixels = D.Bernoulli(logits=model.decode(D.Uniform(-1.0, 1.0).sample((2, 3))))
    print(f"{pixels.log_prob(pixels.sample()).sum():.3f}", tuple(pixels.batch_shape))

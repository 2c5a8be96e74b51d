"""A variational autoencoder learns pictures of bars, and draws new ones. Only the imports differ from PyTorch's."""

import tensorlite as torch
import tensorlite.nn as nn
import tensorlite.nn.functional as F
from tensorlite.utils.data import DataLoader, TensorDataset

SIDE, CODE = 6, 3


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(SIDE * SIDE, 32), nn.SiLU(), nn.Linear(32, 2 * CODE))
        self.decoder = nn.Sequential(nn.Linear(CODE, 32), nn.SiLU(), nn.Linear(32, SIDE * SIDE), nn.Sigmoid())

    def forward(self, pictures):
        """The negative evidence lower bound, in nats a picture."""
        mean, log_variance = self.encoder(pictures).chunk(2, dim=1)
        code = mean + torch.randn_like(mean) * torch.exp(0.5 * log_variance)
        error = F.binary_cross_entropy(self.decoder(code).view_as(pictures), pictures, reduction="sum")
        divergence = 0.5 * torch.sum(mean.pow(2) + log_variance.exp() - 1 - log_variance)
        return (error + divergence) / pictures.size(0)


def main():
    torch.manual_seed(0)
    bars = torch.eye(SIDE).unsqueeze(2).expand(-1, -1, SIDE)
    pictures = torch.cat([bars, bars.transpose(1, 2)]).repeat(20, 1, 1)
    model = VAE()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=60)
    for _ in range(60):
        for (batch,) in DataLoader(TensorDataset(pictures), batch_size=60, shuffle=True):
            optimizer.zero_grad()
            model(batch).backward()
            optimizer.step()
        scheduler.step()
    with torch.no_grad():
        return model(pictures).item(), model.decoder(torch.randn(8, CODE)).view(8, SIDE, SIDE)


if __name__ == "__main__":
    nats, drawn = main()
    print(f"{nats:.1f} nats a picture; guessing each pixel by itself takes 16.2")
    for rows in drawn.transpose(0, 1).tolist():
        print("  ".join("".join("#" if pixel > 0.5 else "." for pixel in row) for row in rows))

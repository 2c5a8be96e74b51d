"""A convolutional GAN of blobs, in the manner of older scripts."""

import numpy as np
import torch
import torch.backends.cudnn as cudnn
import torch.nn as nn
import torch.nn.parallel
import torch.utils.data
from torch.autograd import Variable

np.random.seed(0)
torch.manual_seed(0)
cudnn.benchmark = True
Tensor = torch.cuda.FloatTensor if torch.cuda.is_available() else torch.FloatTensor


def start(module):
    if "Conv" in type(module).__name__:
        module.weight.data.normal_(0.0, 0.2)
    elif "BatchNorm" in type(module).__name__:
        nn.init.normal_(module.weight.data, 1.0, 0.02)
        module.bias.data.fill_(0)


maker = nn.Sequential(
    nn.ConvTranspose2d(3, 4, 4, 1, 0, bias=False),
    nn.BatchNorm2d(4),
    nn.ReLU(True),
    nn.ConvTranspose2d(4, 1, 4, 2, 1, bias=False),
    nn.Tanh(),
).apply(start)
judge = nn.Sequential(
    nn.Conv2d(1, 4, 4, 2, 1, bias=False), nn.LeakyReLU(0.2, inplace=True), nn.Conv2d(4, 1, 4, bias=False), nn.Sigmoid()
).apply(start)
criterion = nn.BCELoss()
for_maker, for_judge = (torch.optim.Adam(net.parameters(), lr=0.002, betas=(0.5, 0.999)) for net in (maker, judge))
bump = np.exp(-np.square(np.linspace(-2, 2, 8)))
blobs = [np.outer(bump, bump)[None] * size for size in np.random.uniform(0.5, 1, 48)]

for step, real in enumerate(torch.utils.data.DataLoader(blobs, batch_size=8, shuffle=True, num_workers=0)):
    real = Variable(real.type(Tensor))
    label = torch.full((real.size(0),), 1, dtype=real.dtype, device=real.device)
    judge.zero_grad()
    on_real = criterion(judge(real).view(-1, 1).squeeze(1), label)
    on_real.backward()
    fake = maker(Variable(Tensor(np.random.normal(0, 1, (8, 3, 1, 1)))))
    label.fill_(0)
    on_fake = criterion(judge(fake.detach()).view(-1), label)
    on_fake.backward()
    for_judge.step()
    maker.zero_grad()
    fooled = criterion(judge(fake).view(-1), Variable(Tensor(label.size()).fill_(1.0), requires_grad=False))
    fooled.backward()
    for_maker.step()
    print(f"[{step}] judge {(on_real + on_fake).item():.4f} maker {fooled.item():.4f} {fake.is_cuda}")
with open("maker.pth", "wb") as file:
    torch.save(maker.state_dict(), file)

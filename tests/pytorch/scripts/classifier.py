"""A small convolutional classifier of bars, with a learning-rate schedule and the best weights kept."""

import copy

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.optim.lr_scheduler import StepLR
from torch.utils.data import DataLoader, TensorDataset, random_split

torch.manual_seed(1)
device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else torch.device("cpu")
print("training on", device, "gpu:", torch.cuda.is_available(), torch.backends.mps.is_available())

labels = torch.randint(0, 4, (200,))
pixels = (torch.rand(200, 1, 8, 8) * 120).to(torch.uint8)
for image, label in zip(pixels, labels, strict=True):
    image[0, 2 * label] += 100
train_set, test_set = random_split(TensorDataset(pixels / 255, labels), [0.8, 0.2])
train_loader = DataLoader(train_set, batch_size=32, shuffle=True, pin_memory=False)
test_loader = DataLoader(test_set, batch_size=20)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)
        self.act = nn.ReLU(inplace=True)

    def forward(self, x):
        out = self.norm(self.conv(x))
        out += x
        return self.act(out)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.block = nn.Conv2d(1, 4, 3, 1, 1, device=device), Block(4)
        self.drop, self.head = nn.Dropout(0.1), nn.Linear(64, 4)

    def forward(self, x):
        x = F.max_pool2d(self.block(self.stem(x)), 2)
        return F.log_softmax(self.head(self.drop(x.view(x.size(0), -1))))


model = nn.DataParallel(Net()).to(device)
optimizer = torch.optim.Adadelta(model.parameters(), 1.0)
scheduler = StepLR(optimizer, step_size=1, gamma=0.7)
best, best_weights = -1, None
for epoch in range(3):
    model.train()
    for x, y in train_loader:
        optimizer.zero_grad()
        loss = F.nll_loss(model(x.to(device, non_blocking=True)), y.to(device))
        loss.backward()
        optimizer.step()
    scheduler.step()
    model.eval()
    total, correct = 0, 0
    with torch.no_grad():
        for x, y in test_loader:
            out = model(x)
            total += F.nll_loss(out, y, size_average=False).item()
            guess = out.data.max(1, keepdim=True)[1]
            correct += guess.eq(y.data.view_as(guess)).cpu().sum()
    print(f"epoch {epoch}: loss {total / len(test_set):.4f}, {correct}/{len(test_set)}, {100.0 * correct / 40:.1f}%")
    if correct > best:
        best, best_weights = correct, copy.deepcopy(model.module.state_dict())
torch.save(best_weights, "bars.pt")
fresh = Net().eval()
print(fresh.load_state_dict(torch.load("bars.pt", map_location=device, weights_only=True)).missing_keys)
print(torch.max(fresh(test_set[0][0].unsqueeze(0)), 1)[1].tolist())

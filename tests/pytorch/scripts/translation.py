"""A transformer that learns to reverse padded sequences."""

import torch
import torch.nn as nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from torch.utils.data.sampler import RandomSampler

torch.manual_seed(11)
PAD, START, SIZE = 0, 1, 9
pairs = [torch.randint(2, SIZE, (2 + index % 4,)) for index in range(24)]
pairs = [(source, torch.cat([torch.tensor([START]), source.flip(0)])) for source in pairs]


def collate(batch):
    return [pad_sequence(list(side), padding_value=PAD) for side in zip(*batch, strict=True)]


class Translator(nn.Module):
    def __init__(self, **factory):
        super().__init__()
        self.words, self.places = nn.Embedding(SIZE, 8, PAD, **factory), nn.Parameter(torch.randn(6, 1, 8) * 0.1)
        self.core = nn.Transformer(8, 2, 1, 1, 16, dropout=0.0, **factory)
        self.out = nn.Linear(8, SIZE, **factory)

    def forward(self, source, target):
        future = (torch.triu(torch.ones(len(target), len(target))) == 1).transpose(0, 1)
        padding = (source == PAD).transpose(0, 1)
        source, target = (self.words(x) + self.places[: x.size(0)] for x in (source, target))
        mixed = self.core(
            source, target, tgt_mask=~future, src_key_padding_mask=padding, memory_key_padding_mask=padding
        )
        return self.out(mixed)


model = Translator(device="cpu", dtype=torch.float32)
torch.manual_seed(12)
for parameter in model.parameters():
    nn.init.uniform_(parameter, -0.5, 0.5)
optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9, nesterov=True)
loss_of = nn.CrossEntropyLoss(ignore_index=PAD)
loader = DataLoader(pairs, batch_size=8, sampler=RandomSampler(pairs), collate_fn=collate)
for epoch in range(3):
    for source, target in loader:
        with torch.set_grad_enabled(epoch < 2):
            scores = model(source, target[:-1])
            loss = loss_of(scores.permute(1, 2, 0), target[1:].T)
        if loss.requires_grad:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    counted, right = target[1:] != PAD, scores.argmax(2) == target[1:]
    print(f"epoch {epoch}: loss {loss:.4f}, right {(right * counted).sum() / counted.sum():.3f}")

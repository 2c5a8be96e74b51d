"""An LSTM language model, trained by hand through truncated time, and saved whole."""

import math

import torch
import torch.nn as nn

torch.manual_seed(9)
words = ("one fish two fish red fish blue fish " * 12).split()
numbers = {word: number for number, word in enumerate(dict.fromkeys(words))}
stream = torch.LongTensor(len(words))
for place, word in enumerate(words):
    stream[place] = numbers[word]
columns = stream.narrow(0, 0, 93).view(3, -1).t().contiguous()


class Reader(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.embed, self.lstm, self.out = nn.Embedding(size, 6), nn.LSTM(6, 8, 2), nn.Linear(8, size)
        self.out.reset_parameters()
        self.out.bias.data.zero_()

    def forward(self, tokens, state):
        hidden, state = self.lstm(self.embed(tokens), state)
        return self.out(hidden).view(-1, self.out.out_features), state

    def first_state(self, batch):
        weight = next(self.parameters()).data
        return weight.new(2, batch, 8).zero_(), weight.new_zeros(2, batch, 8)


model, criterion = Reader(len(numbers)), nn.CrossEntropyLoss()
for epoch in range(3):
    criterion.label_smoothing = 0.1 * epoch
    state, total = model.first_state(3), 0.0
    for start in range(0, len(columns) - 1, 5):
        model.zero_grad()
        scores, state = model(columns[start : start + 5], tuple(part.detach() for part in state))
        loss = criterion(scores, columns[start + 1 : start + 6].view(-1))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        for parameter in model.parameters():
            parameter.data.add_(parameter.grad, alpha=-2.0)
        total += loss.item()
    print(f"epoch {epoch}: perplexity {math.exp(total / 6):.3f}")
with open("reader.pt", "wb") as file:
    torch.save(model, file)

with open("reader.pt", "rb") as file:
    model = torch.load(file, weights_only=False)
model.lstm.flatten_parameters()
token, state, written = torch.zeros(1, 1, dtype=torch.long), model.first_state(1), []
with torch.no_grad():
    for _ in range(6):
        scores, state = model(token, state)
        token.fill_(torch.multinomial(scores.squeeze().div(0.5).exp(), 1)[0])
        written.append(list(numbers)[token])
print(*written)

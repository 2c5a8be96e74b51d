"""A GRU learns a text one character at a time, and then continues it from its first words."""

import numpy as np

import tensorlite as tl
from tensorlite import nn, optim
from tensorlite.nn import functional as F

TEXT = "the quick brown fox jumps over the lazy dog, and the five boxing wizards jump quickly. "
ALPHABET = sorted(set(TEXT))


class CharacterModel(nn.Module):
    def __init__(self, width=48):
        super().__init__()
        self.embedding = nn.Embedding(len(ALPHABET), 16)
        self.gru = nn.GRU(16, width, batch_first=True)
        self.head = nn.Linear(width, len(ALPHABET))

    def forward(self, characters, state=None):
        """(N, T) integers → the logits (N, T, alphabet) of each next character, and the state to go on from."""
        outputs, state = self.gru(self.embedding(characters), state)
        return self.head(outputs), state


def encode(text):
    return np.array([ALPHABET.index(character) for character in text])


@tl.no_grad()
def continue_text(model, text, length):
    unread, state = text, None
    while len(text) < length:
        logits, state = model(encode(unread)[None], state)
        unread = ALPHABET[logits[0, -1].argmax().item()]
        text += unread
    return text


def main():
    tl.manual_seed(0)
    model, generator = CharacterModel(), np.random.default_rng(0)
    optimizer = optim.Adam(model.parameters(), lr=0.02)
    for step in range(81):
        windows = encode(TEXT).take(generator.integers(len(TEXT), size=(16, 1)) + np.arange(17), mode="wrap")
        logits, _ = model(windows[:, :-1])
        loss = F.cross_entropy(logits.reshape(-1, len(ALPHABET)), windows[:, 1:].ravel())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0:
            print(f"step {step:2}  loss {loss:.3f}")
    print(text := continue_text(model, "the quick", len(TEXT)))
    return text


if __name__ == "__main__":
    main()

"""A small GPT learns a text by heart, character by character. Only the imports differ from PyTorch's."""

import tensorlite as torch
import tensorlite.nn as nn
import tensorlite.nn.functional as F

TEXT = "the quick brown fox jumps over the lazy dog"
CONTEXT, WIDTH, HEADS = 8, 32, 4


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.project = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x):
        n, t, _ = x.size()
        q, k, v = (y.view(n, t, HEADS, -1).transpose(1, 2) for y in self.qkv(self.norm(x)).chunk(3, dim=2))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.project(mixed.transpose(1, 2).reshape(n, t, WIDTH))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, characters):
        super().__init__()
        self.tokens, self.places = nn.Embedding(characters, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(Block(), Block(), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, characters))

    def forward(self, tokens):
        return self.blocks(self.tokens(tokens) + self.places(torch.arange(tokens.size(1))))


def main():
    torch.manual_seed(0)
    alphabet = sorted(set(TEXT))
    text = torch.tensor([alphabet.index(character) for character in TEXT])
    windows = torch.stack([text[start : start + CONTEXT + 1] for start in range(len(text) - CONTEXT)])
    model = GPT(len(alphabet))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for _ in range(40):
        optimizer.zero_grad()
        F.cross_entropy(model(windows[:, :-1]).transpose(1, 2), windows[:, 1:]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    written = text[None, :CONTEXT]
    with torch.no_grad():
        while written.size(1) < len(TEXT):
            chances = F.softmax(model(written[:, -CONTEXT:])[:, -1] / 0.2, dim=-1)
            written = torch.cat([written, torch.multinomial(chances, 1)], dim=1)
    return "".join(alphabet[token] for token in written[0].tolist())


if __name__ == "__main__":
    print(main())

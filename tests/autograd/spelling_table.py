"""Expressions in `x` (2, 3, 4) and `m` (4, 4), for tensorlite and for the library whose spelling they have."""

TORCH = """
x.permute(2, 0, 1).repeat(2, 1, 1, 2).sum(dim=0, keepdim=True)
x[:, :1].expand(3, -1, 3, -1).flip(0, 3).roll(1, dims=3)
torch.stack(x.unbind(1), dim=-1).unflatten(1, (2, 2)).narrow(-1, 1, 2).squeeze(0)
torch.cat(x.split(3, -1)[::-1] + x.split([1, 3], dim=2) + torch.split(x, 3, 2) + x.chunk(3, 2), -1)
x.max(dim=1).values + x.min(1, keepdim=True)[1].sum(1) + torch.max(x, m[0]).amax(dim=1)
x.var(dim=1) + x.std(1, unbiased=False) + torch.var(x, 1, correction=2)
x.gather(2, x.argmax(dim=2, keepdim=True)[:, :2])
x.topk(2, dim=1).values + torch.sort(x, 1, descending=True).indices[:, 1:]
x.scatter(1, x.argmin(dim=1, keepdim=True), 2.0) + x.scatter_add(2, (x > 0).long(), x)
x.cumsum(dim=2) + x.cumprod(1) + x.prod(dim=1, keepdim=True)
torch.bmm(x, x.mT).triu(diagonal=1) + m.t().tril(-1)[:3, :3]
x.clamp(min=-0.5).masked_fill(x > 1, 3) + x.abs().rsqrt() + x.erf() + x % 0.7 + x.floor() + x.round()
(x * 9).long() // 4 + (x * 9).long() % -4 + (x > 0).any(dim=1, keepdim=True) + (x > -1).all(-1, True)
x.norm(dim=1) + x.norm(1) + F.normalize(x).sum(1) + F.cosine_similarity(x, m[:3])
F.elu(x, 0.5) + F.selu(x) + F.mish(x) + F.hardtanh(x) + F.logsigmoid(x) + F.softplus(x, 2) + F.glu(x).sum()
F.pad(x, (2, -1), value=3) + F.pad(x, (1, 0), "replicate") + F.pad(x, (0, 1), "circular")
F.interpolate(x, size=7) + F.interpolate(x, 7, mode="linear") + F.interpolate(x, 7, mode="area")
F.interpolate(x[None], scale_factor=(2, 1.6)) + F.interpolate(x[None], scale_factor=(2, 1.6), mode="bilinear")
F.pixel_unshuffle(x[:, :2], 2).sum() + F.adaptive_max_pool2d(x, (2, 3))
F.conv1d(x, m[:3, :3].reshape(1, 3, 3), padding=2, dilation=2) + F.max_pool1d(x, 3, 1, 1) + F.avg_pool1d(x, 4)
F.conv_transpose2d(x, m.view(2, 2, 2, 2), m[0], (3, 2), (1, 0), (2, 1), 2, (2, 1))
F.conv_transpose1d(x, m[:3].view(3, 1, 4), None, 2, 3, 1)
F.scaled_dot_product_attention(x, x, x, x[:, :, :3] > 0.9)
F.l1_loss(x[0], m[1:]) + F.smooth_l1_loss(x[0], m[1:], beta=0.5) + F.huber_loss(x[1], m[1:], delta=0.3)
F.kl_div(x[0], m[1:].softmax(1), reduction="batchmean") + F.binary_cross_entropy(x[0].sigmoid(), m[1:].sigmoid())
torch.nn.utils.rnn.pad_sequence([x[0], m], True, 2) + m.type(torch.LongTensor)
F.one_hot(x.argmax(dim=1), 3) + torch.ones_like(x).sum() + torch.eye(3)[1] + torch.linspace(0, 1, 3)
y = x * 2; z = y * y; y.add_(z, alpha=2).clamp_(max=3); y + z
y = x.exp(); z = y.sin(); y[:, 1:] = m[:2]; y[0, 0] += 1; y + z
y = x * 1; y[:, 0].mul_(3); y.view(6, 4).t()[1].zero_(); y[y > 1] = 0.5; y
y = torch.zeros_like(x); y[:, [2, 0]] = m[:2]; y[1][1] = 4; y.unsqueeze_(0); y
""".strip().splitlines()

NUMPY = """
np.tensordot(x, m, ([2], [0])) + np.outer(m[0, :3], m[1]) + np.inner(x, m) + np.tensordot(m, m)
np.prod(x, (0, 1)) + np.cumsum(x)[:4] + np.cumprod(m, 0) + np.diff(x, 2, 1)
np.repeat(x, 2, 1) + np.tile(x, (2, 1)) + np.repeat(m, [1, 0, 2, 3], 0)
np.roll(x, 5) + np.roll(x, (1, -1), (0, 2)) + np.flip(x) + np.moveaxis(x, 0, -1).reshape(2, 3, 4)
np.hstack([np.ravel(x), m[0, 0]]) + np.vstack([m, m[0]]).sum() + np.hstack([m, m])[1, 5]
np.diag(m[0, 1:], -1) + np.diag(m, 1).sum() + np.trace(m, -2) + np.trace(x, 0, 1, 2)[1] + np.triu(m) + np.tril(m, 1)
np.column_stack([m[0], np.fliplr(m), np.flipud(m), np.rot90(m), np.rot90(m, 2), np.rot90(m, -1), np.hsplit(m, 2)[1]])
np.append(np.array_split(x, 3, 2)[0], np.kron(m[0], m[:2, 1:])) + np.vsplit(m, [1])[1].sum() + np.dsplit(x, 2)[1].sum()
np.radians(x) + np.degrees(x) + np.fmax(x, m[0]) + np.fmin(x, 0.5) + np.logaddexp2(x, m[1]) + np.real(np.conj(x))
np.clip(x, a_min=0, a_max=1) + np.sort(x, 1) + np.sort(x, axis=None)[:4]
np.logaddexp(x, m[0]) + np.arctan2(x, m[1]) + np.hypot(x, m[2])
np.log2(x * x) + np.log10(x * x) + np.exp2(x) + np.arcsinh(x) + np.arccosh(x * x + 2) + np.arctanh(x / 4)
np.linalg.norm(x) + np.linalg.norm(x, 3, 1) + np.linalg.norm(m, 1) + np.linalg.norm(m, -np.inf)
np.linalg.solve(m, m[0] ** 2) + np.linalg.solve(m, x.swapaxes(1, 2)).sum() + np.linalg.inv(m)
""".strip().splitlines()

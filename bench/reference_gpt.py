"""The PyTorch port of recipes/gpt.cpp: its model, its optimizer and its packing of rows.

Weights live in a flat dict. With `exact`, everything is in `dtype` but the rotary table, which stays rounded to bf16.
Without it, tables and the orthogonalization are in bf16, as in autoresearch.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

Weights = dict[str, Tensor]

BF16 = torch.bfloat16
RMS_EPS = 2.0**-23
# As numbers, since older releases refuse a weight on the CPU in a GPU's lerp.
VARIANCE_RATE = {low: 1 - torch.tensor(0.95, dtype=low).item() for low in (BF16, torch.float32, torch.float64)}
POLAR = (
    (8.156554524902461, -22.48329292557795, 15.878769915207462),
    (4.042929935166739, -2.808917465908714, 0.5000178451051316),
    (3.8916678022926607, -2.772484153217685, 0.5060648178503393),
    (3.285753657755655, -2.3681294933425376, 0.46449024233003106),
    (2.3465413258596377, -1.7097828382687081, 0.42323551169305323),
)


@dataclass(frozen=True)
class Shape:
    depth: int = 8
    vocab: int = 8192
    seq: int = 2048
    aspect: int = 64
    head: int = 128
    pattern: str = "SSSL"
    kv_heads: int = 0  # 0: same as the query heads

    @property
    def width(self) -> int:
        return -(-self.depth * self.aspect // self.head) * self.head

    @property
    def heads(self) -> int:
        return self.width // self.head

    @property
    def kv(self) -> int:
        return self.kv_heads or self.heads

    def uses_ve(self, layer: int) -> bool:
        return (self.depth - 1 - layer) % 2 == 0

    def window(self, layer: int) -> int:
        long = layer == self.depth - 1 or self.pattern.upper()[layer % len(self.pattern)] == "L"
        return self.seq if long else self.seq // 2


def init_params(s: Shape, seed: int = 42, exact: bool = False, dtype: torch.dtype = torch.float32) -> Weights:
    gen = torch.Generator().manual_seed(seed)
    C, K, V = s.width, s.kv * s.head, s.vocab
    bound = math.sqrt(3 / C)
    table = dtype if exact else BF16

    def uni(*d: int) -> Tensor:
        return (torch.rand(*d, generator=gen) * 2 - 1) * bound

    w = {
        "wte": torch.randn(V, C, generator=gen),
        "head": torch.randn(V, C, generator=gen) * 1e-3,
        "resid": torch.ones(s.depth),
        "x0": torch.full((s.depth,), 0.1),
    }
    for layer in range(s.depth):
        w.update(
            {
                f"{layer}.q": uni(C, C),
                f"{layer}.k": uni(K, C),
                f"{layer}.v": uni(K, C),
                f"{layer}.o": torch.zeros(C, C),
                f"{layer}.up": uni(4 * C, C),
                f"{layer}.down": torch.zeros(C, 4 * C),
            }
        )
        if s.uses_ve(layer):
            w.update({f"{layer}.ve": uni(V, K), f"{layer}.gate": torch.zeros(s.kv, 32)})
    return {n: t.to(table if is_table(n) else dtype).requires_grad_() for n, t in w.items()}


def is_table(name: str) -> bool:
    return name == "wte" or name.endswith(".ve")


def rms(x: Tensor) -> Tensor:
    z = x.float() if x.dtype == BF16 else x
    return (z * torch.rsqrt(z.pow(2).mean(-1, keepdim=True) + RMS_EPS)).to(x.dtype)


class Model:
    def __init__(self, s: Shape, w: Weights) -> None:
        self.s, self.w = s, w
        pos = torch.arange(s.seq)
        freq = 1.0 / 10000.0 ** (2 * torch.arange(s.head // 2).float() / s.head)
        angle = (pos.float()[:, None] * freq)[:, None, :]
        self.cos, self.sin = angle.cos().to(BF16), angle.sin().to(BF16)
        back = pos[:, None] - pos
        self.short_mask = (back >= 0) & (back <= s.seq // 2)
        self.windows = [s.window(layer) for layer in range(s.depth)]
        self.dims = (s.heads, s.kv, s.head)

    def rotate(self, u: Tensor) -> Tensor:
        c, s = self.cos[: u.shape[1]], self.sin[: u.shape[1]]
        lo, hi = u.chunk(2, -1)
        return torch.cat((lo * c + hi * s, hi * c - lo * s), -1)

    def logits(self, tok: Tensor) -> Tensor:
        w, (H, G, D), T = self.w, self.dims, tok.shape[1]
        x = first = rms(F.embedding(tok, w["wte"]))
        for layer, win in enumerate(self.windows):
            x = w["resid"][layer] * x + w["x0"][layer] * first
            n = rms(x)
            q, k, v = (F.linear(n, w[f"{layer}.{p}"]).unflatten(-1, (-1, D)) for p in "qkv")
            if f"{layer}.ve" in w:
                g = 2 * F.linear(n[..., :32], w[f"{layer}.gate"]).sigmoid()
                v = v + g[..., None] * F.embedding(tok, w[f"{layer}.ve"]).unflatten(-1, (G, D))
            q, k = rms(self.rotate(q)), rms(self.rotate(k))
            mask = self.short_mask[:T, :T] if win < T - 1 else None
            a = F.scaled_dot_product_attention(
                q.transpose(1, 2),
                k.transpose(1, 2),
                v.transpose(1, 2),
                attn_mask=mask,
                is_causal=mask is None,
                enable_gqa=G != H,
            )
            x = x + F.linear(a.transpose(1, 2).flatten(2), w[f"{layer}.o"])
            x = x + F.linear(F.linear(rms(x), w[f"{layer}.up"]).relu().square(), w[f"{layer}.down"])
        z = F.linear(rms(x), w["head"])
        z = z.float() if z.dtype == BF16 else z
        return 15 * torch.tanh(z / 15)

    def loss(self, tok: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
        return F.cross_entropy(self.logits(tok).flatten(0, 1), target.flatten(), ignore_index=-1, reduction=reduction)


def lr_factor(p: float, warmup: float = 0.0, warmdown: float = 0.5, final: float = 0.0) -> float:
    if p < warmup:
        return p / warmup
    if p < 1 - warmdown:
        return 1.0
    c = (1 - p) / warmdown
    return c + (1 - c) * final


def adam_update(p: Tensor, g: Tensor, m: Tensor, v: Tensor, t: float, lr: float, b1: float, b2: float) -> None:
    """Computed wide, and stored once."""
    wide = torch.float32 if p.dtype == BF16 else p.dtype
    g = g.to(wide)
    m1 = m.to(wide).lerp(g, 1 - b1)
    v1 = v.to(wide).lerp(g * g, 1 - b2)
    p.copy_(p.to(wide) - lr / (1 - b1**t) * m1 / ((v1 / (1 - b2**t)).sqrt() + 1e-10))
    m.copy_(m1)
    v.copy_(v1)


def muon_update(p: Tensor, g: Tensor, m: Tensor, v: Tensor, mu: float, lr: float, wd: float, low: torch.dtype) -> None:
    """`low` is the type of the orthogonalization."""
    rows, cols = p.shape
    m.lerp_(g, 1 - mu)
    x = g.lerp(m, mu).to(low)
    x = x / (1.02 * torch.linalg.matrix_norm(x) + 1e-6)
    for a, b, c in POLAR:
        gram = x.T @ x if rows > cols else x @ x.T
        poly = b * gram + c * (gram @ gram)
        x = a * x + (x @ poly if rows > cols else poly @ x)
    axis = 1 if rows >= cols else 0
    n = p.shape[axis]
    sq = x.to(p.dtype).square().mean(axis, keepdim=True)

    def rounded(z: float) -> Tensor:
        return torch.as_tensor(z, dtype=p.dtype).to(low)

    v.lerp_(sq, VARIANCE_RATE[low])
    r = v.clamp_min(1e-10).rsqrt()
    before, after = (n * sq.sum()).sqrt(), (n * sq * r.square()).sum().sqrt()
    u = x * (r * (before / after.clamp_min(1e-10))).to(low)
    rate, decay = rounded(lr * math.sqrt(max(1, rows / cols))), rounded(wd)
    p.sub_(rate * u + (rate * decay) * p * (u * p >= 0))


class Optimizer:
    def __init__(
        self,
        s: Shape,
        w: Weights,
        exact: bool = False,
        emb_lr: float = 0.6,
        head_lr: float = 0.004,
        matrix_lr: float = 0.04,
        scalar_lr: float = 0.5,
        decay: float = 0.2,
    ) -> None:
        self.w, self.exact, self.matrix_lr, self.decay, self.t = w, exact, matrix_lr, decay, 0
        k = math.sqrt(768 / s.width)
        self.adam = {n: (emb_lr * k, 0.8, 0.95) for n in w if is_table(n)}
        self.adam.update(head=(head_lr * k, 0.8, 0.95), resid=(0.01 * scalar_lr, 0.8, 0.95), x0=(scalar_lr, 0.96, 0.95))
        self.m = {n: torch.zeros_like(p) for n, p in w.items()}
        self.v = {
            n: torch.zeros_like(p)
            if n in self.adam
            else p.new_zeros((p.shape[0], 1) if p.shape[0] >= p.shape[1] else (1, p.shape[1]))
            for n, p in w.items()
        }

    @torch.no_grad()
    def step(self, progress: float) -> None:
        f, mu = lr_factor(progress), 0.85 + 0.1 * min(self.t / 300, 1)
        self.t += 1
        for n, p in self.w.items():
            if n in self.adam:
                lr, b1, b2 = self.adam[n]
                adam_update(p, p.grad, self.m[n], self.v[n], self.t, lr * f, b1, b2)
            else:
                muon_update(
                    p,
                    p.grad,
                    self.m[n],
                    self.v[n],
                    mu,
                    self.matrix_lr * f,
                    self.decay * (1 - progress),
                    p.dtype if self.exact else BF16,
                )
            p.grad = None


def pack_rows(batches: Iterator[list[list[int]]], seq: int, pool_min: int = 1000) -> Iterator[list[int]]:
    """Each of `batches` has documents that begin with BOS."""
    pool: list[list[int]] = []
    while True:
        row: list[int] = []
        while len(row) <= seq:
            while len(pool) < pool_min:
                pool += next(batches)
            room, sizes = seq + 1 - len(row), [len(d) for d in pool]
            pick = max((n for n in sizes if n <= room), default=min(sizes))
            row += pool.pop(sizes.index(pick))[:room]
        yield row

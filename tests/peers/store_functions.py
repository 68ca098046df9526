"""Stores PyTorch's values and gradients for tests/engine/graph/functions_test.cpp, which has the same cases."""

import json
import math
from pathlib import Path

import torch
from torch.nn import functional as F  # noqa: N812

QUARTERS = [0, 2, 2, -4, 5, -3, 0, 5, -6, -6, 1, 4, 10, -2, 7, 6, 3, 0, 0, -1, 8, 9, -10, 3]
x = (torch.tensor(QUARTERS).double() / 4).view(2, 3, 4).requires_grad_()
y = x.detach().flatten().roll(7).view(2, 3, 4).requires_grad_()
p = ((torch.arange(24) * 7 % 24 + 1).double() / 8 + 1 / 64).view(2, 3, 4).requires_grad_()
i = (torch.arange(24) ** 2 // 3 % 4).view(2, 3, 4)
e = torch.tensor([0, -0.5, 0.5, -0.0, 1.5, 2.5, -100, 60, 1e-8, -1, math.inf, math.nan, -math.inf, -1e-3]).double()


def linear_scan(a, b):
    states = [b[..., 0]]
    for t in range(1, b.size(-1)):
        states.append(a[..., t] * states[-1] + b[..., t])
    return torch.stack(states, -1)


CASES = {
    "abs": x.abs(),
    "sign": x.sign(),
    "floor": x.floor(),
    "ceil": x.ceil(),
    "trunc": x.trunc(),
    "round": x.round(),
    "square": x.square(),
    "exp": x.exp(),
    "exp2": x.exp2(),
    "expm1": x.expm1(),
    "sin": x.sin(),
    "cos": x.cos(),
    "tan": x.tan(),
    "tanh": x.tanh(),
    "sigmoid": x.sigmoid(),
    "erf": x.erf(),
    "relu": x.relu(),
    "neg": x.neg(),
    "sqrt": p.sqrt(),
    "rsqrt": p.rsqrt(),
    "reciprocal": p.reciprocal(),
    "log": p.log(),
    "log1p": p.log1p(),
    "log2": p.log2(),
    "log10": p.log10(),
    "silu": F.silu(x),
    "gelu": F.gelu(x),
    "softplus": F.softplus(x),
    "logsigmoid": F.logsigmoid(x),
    "mish": F.mish(x),
    "leaky_relu": F.leaky_relu(x),
    "elu": F.elu(x),
    "ceil at edges": e.ceil(),
    "trunc at edges": e.trunc(),
    "round at edges": e.round(),
    "expm1 at edges": e.expm1(),
    "log1p at edges": e.log1p(),
    "isnan at edges": e.isnan(),
    "isinf at edges": e.isinf(),
    "isfinite at edges": e.isfinite(),
    "nan_to_num at edges": e.float().nan_to_num(),
    "logical_not at edges": e.logical_not(),
    "softplus at edges": F.softplus(e),
    "logsigmoid at edges": F.logsigmoid(e),
    "elu at edges": F.elu(e),
    "gelu_tanh": F.gelu(x, approximate="tanh"),
    "add": x.add(y),
    "sub": x.sub(y),
    "mul": x.mul(y),
    "eq": x.eq(y),
    "ne": x.ne(y),
    "lt": x.lt(y),
    "le": x.le(y),
    "gt": x.gt(y),
    "ge": x.ge(y),
    "maximum": x.maximum(y),
    "minimum": x.minimum(y),
    "logaddexp": x.logaddexp(y),
    "logical_and": x.logical_and(y),
    "logical_or": x.logical_or(y),
    "logical_xor": x.logical_xor(y),
    "div": x.div(p),
    "fmod": x.fmod(p),
    "remainder": x.remainder(p),
    "p.pow(x)": p.pow(x),
    "x.clamp(-1.1, 0.6)": x.clamp(-1.1, 0.6),
    "x.clamp_min(0.1)": x.clamp_min(0.1),
    "x.clamp_max(0.1)": x.clamp_max(0.1),
    "x.lerp(y, 0.25)": x.lerp(y, 0.25),
    "x.masked_fill(y > 0, 7)": x.masked_fill(y > 0, 7),
    "x.where(y > 0, y)": x.where(y > 0, y),
    "x.max()": x.max(),
    "x.min()": x.min(),
    "x.argmin(1)": x.argmin(1),
    "x.any(2)": x.any(2),
    "x.all(2)": x.all(2),
    "x.prod(2)": x.prod(2),
    "x.var(1)": x.var(1),
    "x.std(2)": x.std(2),
    "x.logsumexp(1)": x.logsumexp(1),
    "x.softmax(-1)": x.softmax(-1),
    "x.log_softmax(0)": x.log_softmax(0),
    "x.cumsum(1)": x.cumsum(1),
    "x.cumprod(2)": x.cumprod(2),
    "(40 * x).logcumsumexp(2)": (40 * x).logcumsumexp(2),
    "i.cumsum(2)": i.cumsum(2),
    "x.roll(-5, 2)": x.roll(-5, 2),
    "x.movedim(0, -1)": x.movedim(0, -1),
    "x.tril()": x.tril(),
    "x.triu(1)": x.triu(1),
    "x.tril(-1)": x.tril(-1),
    "x.diag_embed()": x.diag_embed(),
    "x.repeat_interleave(2, 1)": x.repeat_interleave(2, 1),
    "x.gather(2, i)": x.gather(2, i),
    "x.take_along_dim(i, 2)": x.take_along_dim(i, 2),
    "x.index_select(2, i[0][0])": x.index_select(2, i[0][0]),
    "x[0].t()[i - 4]": x[0].t()[i - 4],
    "x.scatter_add(2, i, y)": x.scatter_add(2, i, y),
    "x.index_add(2, i[0][0], y)": x.index_add(2, i[0][0], y),
    "x[0].mm(y[0].t())": x[0].mm(y[0].t()),
    "x[0][0].dot(y[0][0])": x[0][0].dot(y[0][0]),
    "x[0][0].outer(y[0][1])": x[0][0].outer(y[0][1]),
    "x.view_as(y.flatten())": x.view_as(y.flatten()),
    "x[0].expand_as(y)": x[0].expand_as(y),
    "(i - 2) % 3": (i - 2) % 3,
    "(i * 37) ^ (i - 9)": (i * 37) ^ (i - 9),
    "(i - 2) & 6": (i - 2) & 6,
    "(i - 2) << i": (i - 2) << i,
    "(i - 9) >> i": (i - 9) >> i,
    "~i": ~i,
    "~(x > 0) ^ (y > 0)": ~(x > 0) ^ (y > 0),
    "x.norm()": x.norm(),
    "bitwise or": (i - 2) | 5,
    "addcmul": x.addcmul(y, p, value=2),
    "addcdiv": x.addcdiv(y, p, value=2),
    "biased variance": x.var((0, 2), False, True),
    "deviation of equals": (0 * x).std(1),
    "normalize": F.normalize(x * (y > 0), dim=1),
    "max values": x.max(2).values,
    "max indices": x.max(2).indices,
    "min values": x.min(2).values,
    "min indices": x.min(2).indices,
    "cummax values": x.cummax(2).values,
    "cummax indices": x.cummax(2).indices,
    "cummin values": x.cummin(2).values,
    "cummin indices": x.cummin(2).indices,
    "cummax at edges": e.cummax(0).indices,
    "logcumsumexp from nothing": x.masked_fill(y < 0, -math.inf).detach().logcumsumexp(2),
    "sort": x.sort(dim=1, stable=True).values,
    "long sort": x.flatten().sort(stable=True, descending=True).values,
    "argsort at edges": e.argsort(stable=True),
    "argsort down at edges": e.argsort(stable=True, descending=True),
    "argsort of i64": ((i - 2) << (12 * i.flip(2))).flatten().argsort(stable=True),
    "topk": p.topk(2).values,
    "long topk": p.flatten().topk(19, 0, False).values,
    "topk indices": p.topk(2, 1).indices,
    "bucketize": torch.bucketize(x, torch.tensor([-1.0, 0, 1]).double()),
    "bucketize right": torch.bucketize(x, torch.tensor([-1.0, 0, 1]).double(), right=True),
    "linear_scan": linear_scan(x, y),
    "linear_scan in reverse": linear_scan(x.flip(2), y.flip(2)).flip(2),
    "chunk": x.chunk(2, 1)[1],
    "split": x.split(3, 2)[1],
    "split by sizes": x.split([1, 3], 2)[1],
    "unbind": x.unbind(1)[2],
    "slice": x[:, :, -3:9],
    "strided slice": x[:, :, 1::2],
    "ragged slice": x[:, ::2],
    "flip": x.flip(0, 2),
    "repeat": x[0].repeat(2, 1, 3),
    "diagonal": x.diagonal(0, 2, 1),
    "stack": torch.stack([x, y], -2),
    "index_copy": x.index_copy(1, 2 - torch.arange(2), y[:, :2]),
    "scatter": x.scatter(2, p.topk(2).indices, y.narrow(2, 0, 2)),
    "scatter of a number": x.scatter(2, i, 5),
    "long scatter": x.flatten().scatter(0, p.flatten().argsort(), y.flatten()),
    "long scatter_add": x.flatten().scatter_add(0, 5 * i.flatten(), y.flatten()),
    "bincount": i.flatten().bincount(minlength=6),
    "one_hot": F.one_hot(i, 4),
    "addmm": x[0].addmm(y[0].narrow(1, 0, 3), p[0], beta=2, alpha=3),
    "baddbmm": x.baddbmm(y.narrow(2, 0, 3), p),
    "einsum bik,bjk->bij of x, y": torch.einsum("bik,bjk->bij", x, y),
    "einsum ...k,jk->j... of x, y[0]": torch.einsum("...k,jk->j...", x, y[0]),
    "einsum bik,bik->b of x, y": torch.einsum("bik,bik->b", x, y),
    "einsum i,j of x[0][0], y[0][1]": torch.einsum("i,j", x[0][0], y[0][1]),
    "einsum bii->b of x.narrow(2, 0, 3)": torch.einsum("bii->b", x.narrow(2, 0, 3)),
    "einsum bik,bjk,bjl->il of x, y, p": torch.einsum("bik,bjk,bjl->il", x, y, p),
    "einsum bik,bi->kbi of x, y.select(2, 0)": torch.einsum("bik,bi->kbi", x, y.select(2, 0)),
    "einsum bik,bjk->bij of x, y.narrow(0, 0, 1).sin()": torch.einsum("bik,bjk->bij", x, y.narrow(0, 0, 1).sin()),
    "arange": torch.arange(7, -2, -3),
    "arange of floats": torch.arange(0, 1, 0.25),
    "linspace": torch.linspace(-1, 2, 5),
    "eye": torch.eye(3) + 1,
    "full_like": torch.full_like(x, 3.5),
    "mse_loss": F.mse_loss(x, y),
    "binary cross-entropy": F.binary_cross_entropy_with_logits(50 * x, y.sigmoid()),
}


def text_of(values):
    return " ".join(f"{value:.9g}" for value in values.flatten().tolist())


def main():
    stored = {"inputs": {name: text_of(value) for name, value in zip("xypie", (x, y, p, i, e), strict=True)}}
    for name, result in CASES.items():
        stored[name] = {"shape": str(list(result.shape)), "values": text_of(result.double())}
        if result.requires_grad:
            loss = (result.flatten() * (torch.arange(result.numel()) % 5 + 1)).sum()
            gradients = torch.autograd.grad(loss, (x, y, p), allow_unused=True)
            stored[name] |= {key: text_of(g) for key, g in zip("xyp", gradients, strict=True) if g is not None}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(case)}" for name, case in stored.items())
    (Path(__file__).parents[1] / "engine/graph/functions.json").write_text("{\n" + lines + "\n}\n")


if __name__ == "__main__":
    main()

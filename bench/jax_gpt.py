"""The stock GPT trained by JAX, with one compiled function a step. It times steps, and prints them as JSON."""

import argparse
import itertools
import json
import math
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import reference_gpt as gpt
from peers import Corpus

Weights = dict[str, Any]


def rms(x: Any) -> Any:
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + gpt.RMS_EPS)


def loss_of(w: Weights, shape: gpt.Shape, tokens: Any, targets: Any, low: Any) -> Any:
    """`low` is the type of the products' operands."""

    def product(pattern: str, a: Any, b: Any) -> Any:
        return jnp.einsum(pattern, a.astype(low), b.astype(low), preferred_element_type=jnp.float32)

    def linear(x: Any, name: str) -> Any:
        return product("ti,oi->to", x, w[name])

    def heads(x: Any) -> Any:
        return x.reshape(*tokens.shape, shape.heads, -1).transpose(0, 2, 1, 3)

    def rotate(x: Any) -> Any:
        first, second = jnp.split(x, 2, -1)
        return jnp.concatenate([first * cos + second * sin, second * cos - first * sin], -1)

    reference = gpt.Model(shape, {})
    cos, sin = (table[:, 0].float().numpy() for table in (reference.cos, reference.sin))
    back = np.arange(shape.seq)[:, None] - np.arange(shape.seq)
    ids = tokens.flatten()
    x = embedded = rms(w["wte"][ids])
    for layer in range(shape.depth):
        x = w["resid"][layer] * x + w["x0"][layer] * embedded
        normed = rms(x)
        q, k, v = (heads(linear(normed, f"{layer}.{part}")) for part in "qkv")
        if shape.uses_ve(layer):
            v += heads(2 * jax.nn.sigmoid(linear(normed[:, :32], f"{layer}.gate"))) * heads(w[f"{layer}.ve"][ids])
        scores = product("bhqd,bhkd->bhqk", rms(rotate(q)), rms(rotate(k))) / math.sqrt(shape.head)
        shares = jax.nn.softmax(jnp.where((back >= 0) & (back <= shape.window(layer)), scores, -jnp.inf))
        x += linear(product("bhqk,bhkd->bqhd", shares, v).reshape(x.shape), f"{layer}.o")
        x += linear(jnp.square(jax.nn.relu(linear(rms(x), f"{layer}.up"))), f"{layer}.down")
    logits = 15 * jnp.tanh(linear(rms(x), "head") / 15)
    return jnp.mean(jax.nn.logsumexp(logits, -1) - jnp.take_along_axis(logits, targets.reshape(-1, 1), -1)[:, 0])


def adam(p: Any, g: Any, m: Any, v: Any, t: Any, rate: Any, beta1: float, beta2: float) -> tuple[Any, Any, Any]:
    m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g
    return p - rate / (1 - beta1**t) * m / (jnp.sqrt(v / (1 - beta2**t)) + 1e-10), m, v


def muon(p: Any, g: Any, m: Any, v: Any, mu: Any, rate: Any, decay: Any, low: Any) -> tuple[Any, Any, Any]:
    rows, columns = p.shape
    m = mu * m + (1 - mu) * g
    x = (1 - mu) * g + mu * m
    x = (x / (1.02 * jnp.linalg.norm(x) + 1e-6)).astype(low)
    for a, b, c in gpt.POLAR:
        gram = x.T @ x if rows > columns else x @ x.T
        polynomial = b * gram + c * (gram @ gram)
        x = a * x + (x @ polynomial if rows > columns else polynomial @ x)
    x = x.astype(jnp.float32)
    size = jnp.mean(x * x, 1 if rows >= columns else 0, keepdims=True)
    v = 0.95 * v + 0.05 * size
    scale = jax.lax.rsqrt(jnp.maximum(v, 1e-10))
    x *= scale * jnp.sqrt(size.sum() / jnp.maximum((size * scale * scale).sum(), 1e-20))
    return p - rate * math.sqrt(max(1, rows / columns)) * (x + decay * p * (x * p >= 0)), m, v


class JaxRun:
    def __init__(self, shape: gpt.Shape, precision: str) -> None:
        first = gpt.init_params(shape, exact=True)
        optimizer = gpt.Optimizer(shape, first, exact=True)
        low = jnp.bfloat16 if precision == "bf16" else jnp.float32
        self.state = {
            name: tuple(jnp.array(part[name].detach().numpy()) for part in (first, optimizer.m, optimizer.v))
            for name in first
        }
        self.steps = 0

        def step(state: Weights, tokens: Any, targets: Any, t: Any, factor: Any, decay: Any) -> tuple[Weights, Any]:
            weights = {name: parts[0] for name, parts in state.items()}
            loss, gradients = jax.value_and_grad(loss_of)(weights, shape, tokens, targets, low)
            mu, updated = 0.85 + 0.1 * jnp.minimum(t / 300, 1), {}
            for name, (p, m, v) in state.items():
                if name in optimizer.adam:
                    rate, beta1, beta2 = optimizer.adam[name]
                    updated[name] = adam(p, gradients[name], m, v, t + 1, rate * factor, beta1, beta2)
                else:
                    rate = optimizer.matrix_lr * factor
                    updated[name] = muon(p, gradients[name], m, v, mu, rate, optimizer.decay * decay, low)
            return updated, loss

        self.compiled = jax.jit(step, donate_argnums=0)

    def step(self, tokens: Any, targets: Any, progress: float) -> float:
        clock = float(self.steps), gpt.lr_factor(progress), 1 - progress
        self.state, loss = jax.block_until_ready(self.compiled(self.state, tokens, targets, *clock))
        self.steps += 1
        return float(loss)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    for name in ("--depth", "--seq-len", "--batch-size", "--total-batch-size", "--steps"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--precision", choices=["fp32", "bf16"], required=True)
    args = parser.parse_args()
    rows = gpt.pack_rows(Corpus(args.data).endless_chunks(0), args.seq_len)
    run = JaxRun(gpt.Shape(depth=args.depth, seq=args.seq_len), args.precision)
    seconds, losses = [], []
    for step in range(args.steps):
        batch = np.array(list(itertools.islice(rows, args.total_batch_size // args.seq_len)), np.int32)
        start = time.perf_counter()
        losses.append(run.step(batch[:, :-1], batch[:, 1:], step / args.steps))
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"step_seconds": seconds, "losses": losses, "version": jax.__version__}, allow_nan=False))


if __name__ == "__main__":
    main()

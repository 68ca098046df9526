"""The debug Llama under PyTorch's FSDP2 over Gloo, one thread a rank. Start it with torchrun; it prints step times."""

import argparse
import json
import time

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn import functional

DIM, LAYERS, HEADS, HIDDEN, VOCAB = 256, 6, 16, 768, 2048


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q, self.k, self.v, self.o = (nn.Linear(DIM, DIM, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(DIM, HIDDEN, bias=False) for _ in range(2))
        self.down = nn.Linear(HIDDEN, DIM, bias=False)
        self.before_attention, self.before_mlp = (nn.RMSNorm(DIM, 1e-5) for _ in range(2))

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        h = self.before_attention(x)
        q, k, v = (layer(h).unflatten(-1, (HEADS, -1)).transpose(1, 2) for layer in (self.q, self.k, self.v))
        mixed = functional.scaled_dot_product_attention(rotate(q, cos, sin), rotate(k, cos, sin), v, is_causal=True)
        x = x + self.o(mixed.transpose(1, 2).flatten(2))
        h = self.before_mlp(x)
        return x + self.down(functional.silu(self.gate(h)) * self.up(h))


class Llama(nn.Module):
    def __init__(self, seq_len: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCAB, DIM)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm = nn.RMSNorm(DIM, 1e-5)
        self.head = nn.Linear(DIM, VOCAB, bias=False)
        angles = torch.arange(seq_len)[:, None] * 500000 ** (-torch.arange(0, DIM // HEADS, 2) / (DIM // HEADS))
        self.cos, self.sin = angles.cos(), angles.sin()

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x, self.cos, self.sin)
        return self.head(self.norm(x))


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--seq-len", "--batch-size", "--steps"):
        parser.add_argument(flag, type=int, required=True)
    parser.add_argument("--mode", choices=["eager", "compiled"], required=True)
    args = parser.parse_args()
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    model = Llama(args.seq_len)
    parameters = sum(p.numel() for p in model.parameters())
    loss_of = torch.compile(cross_entropy) if args.mode == "compiled" else cross_entropy
    for block in model.blocks:
        if args.mode == "compiled":
            block.compile()
        fully_shard(block, mesh=mesh)
    fully_shard(model, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), 8e-4, (0.9, 0.95), weight_decay=0.1, fused=True)
    seconds = []
    for _ in range(args.steps):
        rows = torch.randint(VOCAB, (args.batch_size, args.seq_len + 1))
        start = time.perf_counter()
        loss_of(model(rows[:, :-1]), rows[:, 1:]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    if dist.get_rank() == 0:
        print(json.dumps({"step_seconds": seconds, "parameters": parameters, "version": torch.__version__}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

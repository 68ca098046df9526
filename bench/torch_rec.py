"""PaddleRec's DNN in PyTorch, as fast as we can make it, for one epoch of slot text. Prints one JSON object."""

import argparse
import itertools
import json
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv
import torch
from torch import Tensor, nn

ROWS, WIDTH, SLOTS, DENSE, BATCH, RATE = 1000001, 9, 26, 13, 512, 1e-3


def batches(file: Path) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Arrow's parser. It trusts the order of the slots and checks nothing, which only helps it."""
    values = [f"f{2 * i + 1}" for i in range(1 + DENSE + SLOTS)]
    types = {name: pyarrow.float32() if 1 <= i <= DENSE else pyarrow.int64() for i, name in enumerate(values)}
    options = {
        "read_options": pyarrow.csv.ReadOptions(autogenerate_column_names=True, block_size=1 << 20),
        "parse_options": pyarrow.csv.ParseOptions(delimiter=" ", quote_char=False),
        "convert_options": pyarrow.csv.ConvertOptions(include_columns=values, column_types=types, null_values=[]),
    }
    with file.open("rb", buffering=1 << 20) as text:
        while lines := list(itertools.islice(text, 16 * BATCH)):
            table = pyarrow.csv.read_csv(pyarrow.py_buffer(b"".join(lines).replace(b":", b" ")), **options)
            columns = [column.to_numpy() for column in table.columns]
            parts = columns[0].copy(), np.stack(columns[1 : 1 + DENSE], 1), np.stack(columns[1 + DENSE :], 1)
            yield from zip(*(torch.from_numpy(part).split(BATCH) for part in parts), strict=True)


class Perceptron(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes = [SLOTS * WIDTH + DENSE, 512, 256, 128, 32, 2]
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in itertools.pairwise(sizes))

    def forward(self, rows: Tensor, dense: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        x = torch.cat([rows.view(len(dense), -1), dense], 1)
        for layer in self.layers[:-1]:
            x = torch.relu(layer(x))
        logits = self.layers[-1](x).float()
        return nn.functional.cross_entropy(logits, labels), logits.detach().softmax(1)[:, 1]


class Table:
    """Takes a gradient for each id that was read. It is quicker than nn.Embedding with either of its optimizers."""

    def __init__(self, is_lazy: bool) -> None:
        self.weights = torch.empty(ROWS, WIDTH).uniform_(-1, 1)
        self.first, self.second, self.steps = torch.zeros(ROWS, WIDTH), torch.zeros(ROWS, WIDTH), 0
        self.weights.grad = torch.zeros(ROWS, WIDTH)
        self.adam = torch.optim.Adam([self.weights], RATE, fused=True)
        self.step = self.step_lazily if is_lazy else self.step_every_row

    def step_every_row(self, ids: Tensor, gradients: Tensor) -> None:
        assert self.weights.grad is not None
        self.weights.grad.index_add_(0, ids, gradients)
        self.adam.step()
        self.weights.grad.index_fill_(0, ids, 0)

    def step_lazily(self, ids: Tensor, gradients: Tensor) -> None:
        ids, places = ids.unique(return_inverse=True)
        summed = torch.zeros(len(ids), WIDTH).index_add_(0, places, gradients)
        first = self.first.index_select(0, ids).lerp_(summed, 0.1)
        second = self.second.index_select(0, ids).lerp_(summed.square_(), 0.001)
        self.first.index_copy_(0, ids, first)
        self.second.index_copy_(0, ids, second)
        self.steps += 1
        below = second.div_(1 - 0.999**self.steps).sqrt_().add_(1e-8)
        self.weights.index_add_(0, ids, first.div_(below).mul_(-RATE / (1 - 0.9**self.steps)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    for flag in ("--lazy", "--bf16", "--compile"):
        parser.add_argument(flag, action="store_true")
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    perceptron, table = Perceptron(), Table(args.lazy)
    forward = torch.compile(perceptron) if args.compile else perceptron
    adam = torch.optim.Adam(perceptron.parameters(), RATE, fused=True)
    buckets = torch.zeros(2 * 4096, dtype=torch.int64)

    def step(labels: Tensor, dense: Tensor, ids: Tensor) -> float:
        rows = table.weights.index_select(0, ids.flatten()).requires_grad_()
        with torch.autocast("cpu", torch.bfloat16, enabled=args.bf16):
            loss, probabilities = forward(rows, dense, labels)
        loss.backward()
        adam.step()
        adam.zero_grad()
        table.step(ids.flatten(), rows.grad)
        buckets.index_add_(0, 2 * (probabilities * 4095).long() + labels, torch.ones_like(labels))
        return float(loss.detach())

    for batch in itertools.islice(batches(args.file), 10):
        step(*batch)
    start = time.perf_counter()
    losses = [step(*batch) for batch in batches(args.file)]
    print(json.dumps({"samples_per_second": len(losses) * BATCH / (time.perf_counter() - start), "loss": losses[-1]}))


if __name__ == "__main__":
    main()

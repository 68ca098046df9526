"""The reference GPT trained by PyTorch. As a program, it times steps in one mode and prints them as JSON."""

import argparse
import base64
import itertools
import json
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from peers import Corpus, load_reference

gpt = load_reference()


def batches(corpus: Corpus, role: int, rows: int, seq: int) -> Iterator[tuple[Any, Any]]:
    packed = gpt.pack_rows(corpus.endless_chunks(role), seq)
    while True:
        batch = torch.tensor(list(itertools.islice(packed, rows)))
        yield batch[:, :-1].contiguous(), batch[:, 1:].contiguous()


class TorchRun:
    def __init__(self, depth: int, seq: int, precision: str, compiled: bool = False, seed: int = 42) -> None:
        self.is_bf16 = precision == "bf16"
        self.shape = gpt.Shape(depth=depth, seq=seq)
        self.weights = gpt.init_params(self.shape, seed, exact=not self.is_bf16)
        self.model = gpt.Model(self.shape, self.weights)
        self.optimizer = gpt.Optimizer(self.shape, self.weights, exact=not self.is_bf16)
        self.loss = torch.compile(self.model.loss) if compiled else self.model.loss
        if compiled:
            self.compile_optimizer()

    @staticmethod
    def compile_optimizer() -> None:
        """Rates go in as tensors, as in autoresearch, so that a schedule does not compile them again."""
        torch._dynamo.config.recompile_limit = 64
        adam, muon = torch.compile(gpt.adam_update, dynamic=False), torch.compile(gpt.muon_update, dynamic=False)

        def tensors(numbers: tuple[float, ...]) -> list[Any]:
            return [torch.tensor(float(number)) for number in numbers]

        gpt.adam_update = lambda p, g, m, v, *numbers: adam(p, g, m, v, *tensors(numbers))
        gpt.muon_update = lambda p, g, m, v, *rest: muon(p, g, m, v, *tensors(rest[:-1]), rest[-1])

    def backward(self, tokens: Any, targets: Any) -> float:
        with torch.autocast("cpu", torch.bfloat16, enabled=self.is_bf16):
            loss = self.loss(tokens, targets)
        loss.backward()
        return float(loss.detach())

    def step(self, tokens: Any, targets: Any, progress: float) -> float:
        loss = self.backward(tokens, targets)
        self.optimizer.step(progress)
        return loss

    @torch.no_grad()
    def val_bpb(self, corpus: Corpus, rows: int, tokens: int) -> float:
        sizes = [len(base64.b64decode(line.split()[0])) for line in corpus.tokenizer["text"].splitlines()]
        lengths = torch.tensor(sizes + [0] * (self.shape.vocab - len(sizes)))
        nats = size = 0.0
        for x, y in itertools.islice(batches(corpus, 1, rows, self.shape.seq), tokens // (rows * self.shape.seq)):
            with torch.autocast("cpu", torch.bfloat16, enabled=self.is_bf16):
                losses = self.model.loss(x, y, reduction="none")
            nats += float((losses * (lengths[y.flatten()] > 0)).sum())
            size += float(lengths[y].sum())
        return nats / (math.log(2) * size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    for name in ("--depth", "--seq-len", "--batch-size", "--steps"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--precision", choices=["fp32", "bf16"], required=True)
    parser.add_argument("--mode", choices=["eager", "compiled"], required=True)
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    # Batches are packed beforehand, so that Python's packing does not count against PyTorch.
    data = list(itertools.islice(batches(Corpus(args.data), 0, args.batch_size, args.seq_len), args.steps))
    run = TorchRun(args.depth, args.seq_len, args.precision, compiled=args.mode == "compiled")
    seconds, losses = [], []
    for step, (tokens, targets) in enumerate(data):
        start = time.perf_counter()
        losses.append(run.step(tokens, targets, step / args.steps))
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"step_seconds": seconds, "losses": losses, "version": torch.__version__}))


if __name__ == "__main__":
    main()

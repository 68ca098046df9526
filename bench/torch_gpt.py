"""The reference GPT trained by PyTorch. As a program, it times steps in one mode and prints them as JSON."""

import argparse
import base64
import functools
import gc
import itertools
import json
import math
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import reference_gpt
import torch
from peers import Corpus

# The faster modes replace some of its functions.
gpt: Any = reference_gpt


def batches(corpus: Corpus, role: int, rows: int, seq: int) -> Iterator[tuple[Any, Any]]:
    packed = gpt.pack_rows(corpus.endless_chunks(role), seq)
    while True:
        batch = torch.tensor(list(itertools.islice(packed, rows)))
        yield batch[:, :-1].contiguous(), batch[:, 1:].contiguous()


class TorchRun:
    def __init__(
        self,
        depth: int,
        seq: int,
        precision: str,
        compiled: bool = False,
        seed: int = 42,
        device: str = "cpu",
        vocab: int = 8192,
    ) -> None:
        self.is_bf16 = precision == "bf16"
        self.device = device
        self.shape = gpt.Shape(depth=depth, seq=seq, vocab=vocab)
        first_weights = gpt.init_params(self.shape, seed, exact=not self.is_bf16)
        self.weights = {name: w.detach().to(device).requires_grad_() for name, w in first_weights.items()}
        with torch.device(device):
            self.model = gpt.Model(self.shape, self.weights)
        self.optimizer = gpt.Optimizer(self.shape, self.weights, exact=not self.is_bf16)
        self.loss = torch.compile(self.model.loss) if compiled else self.model.loss
        if compiled:
            self.compile_optimizer()

    @staticmethod
    @functools.cache
    def compile_optimizer() -> None:
        """Rates go in as tensors, as in autoresearch, so that a schedule does not compile them again."""
        torch._dynamo.config.recompile_limit = 64
        adam, muon = torch.compile(gpt.adam_update, dynamic=False), torch.compile(gpt.muon_update, dynamic=False)

        def tensors(numbers: tuple[float, ...]) -> list[Any]:
            return [torch.tensor(float(number)) for number in numbers]

        gpt.adam_update = lambda p, g, m, v, *numbers: adam(p, g, m, v, *tensors(numbers))
        gpt.muon_update = lambda p, g, m, v, *rest: muon(p, g, m, v, *tensors(rest[:-1]), rest[-1])

    def use_flex_attention(self) -> None:
        """The reference's sliding window is a dense mask, which keeps a GPU from skipping the hidden tiles."""
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        seq, dense = self.shape.seq, torch.nn.functional.scaled_dot_product_attention
        window = create_block_mask(lambda b, h, i, j: (i >= j) & (i - j <= seq // 2), None, None, seq, seq, self.device)

        def attend(q: Any, k: Any, v: Any, attn_mask: Any, **options: Any) -> Any:
            if attn_mask is None:
                return dense(q, k, v, **options)
            return flex_attention(q.to(v.dtype), k.to(v.dtype), v, block_mask=window, enable_gqa=options["enable_gqa"])

        gpt.F = SimpleNamespace(**vars(torch.nn.functional) | {"scaled_dot_product_attention": attend})

    def add_gradients(self, tokens: Any, targets: Any, share: float = 1) -> Any:
        with torch.autocast(self.device, torch.bfloat16, enabled=self.is_bf16):
            loss = self.loss(tokens, targets) * share
        loss.backward()
        return loss.detach()

    def backward(self, tokens: Any, targets: Any) -> float:
        return float(self.add_gradients(tokens, targets))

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


def time_steps(args: argparse.Namespace, rows: int) -> dict[str, Any]:
    device = torch.device(args.device).type
    count = (args.total_batch_size or args.batch_size * args.seq_len) // (rows * args.seq_len)
    # Batches are packed and copied beforehand, so that Python's packing does not count against PyTorch.
    packed = itertools.islice(batches(Corpus(args.data), 0, rows, args.seq_len), args.steps * count)
    data = [(tokens.to(device), targets.to(device)) for tokens, targets in packed]
    run = TorchRun(args.depth, args.seq_len, args.precision, args.mode != "eager", device=device, vocab=args.vocab_size)
    if args.mode == "autotuned":
        run.loss = torch.compile(run.model.loss, mode="max-autotune")
    if args.mode == "flex":
        run.use_flex_attention()
    seconds, losses = [], []
    for step in range(args.steps):
        start = time.perf_counter()
        loss = sum(run.add_gradients(*batch, 1 / count) for batch in data[step * count : (step + 1) * count])
        run.optimizer.step(step / args.steps)
        losses.append(float(loss))  # On a GPU, this is the step's one wait.
        seconds.append(time.perf_counter() - start)
    result = {"step_seconds": seconds, "losses": losses, "batch_size": rows, "version": torch.__version__}
    if device == "cuda":
        result["peak_vram_mb"] = torch.cuda.max_memory_allocated() / 2**20
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    for name in ("--depth", "--seq-len", "--batch-size", "--steps"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--total-batch-size", type=int, help="tokens in a step (default: one micro-batch)")
    parser.add_argument("--vocab-size", type=int, default=8192)
    parser.add_argument("--precision", choices=["fp32", "bf16"], required=True)
    parser.add_argument("--mode", choices=["eager", "compiled", "autotuned", "flex"], required=True)
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N; ROCm's PyTorch also says cuda")
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    if ":" in args.device:
        torch.cuda.set_device(args.device)
    rows = args.batch_size
    # PyTorch needs more memory than Scoria. Smaller micro-batches make the same step.
    while True:
        try:
            print(json.dumps(time_steps(args, rows), allow_nan=False))
            return
        except torch.cuda.OutOfMemoryError:
            if rows % 2 != 0:
                raise
        rows //= 2
        gc.collect()
        torch.cuda.reset_peak_memory_stats()


if __name__ == "__main__":
    main()

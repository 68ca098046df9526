"""What the speed buys: val_bpb on the books after the same seconds of training, beside PyTorch."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import torch
from peers import BOOKS, Corpus, scoria, train
from torch_gpt import TorchRun, batches
from train_speed import TUNED_MALLOC

# Compiling is left out of PyTorch's budget, as start-up is of Scoria's.
FREE_STEPS = 2


def torch_score(data: Path, args: argparse.Namespace) -> tuple[float, int]:
    corpus = Corpus(data)
    style, precision = args.mode.split("-")
    run = TorchRun(args.depth, args.seq_len, precision, compiled=style == "compiled")
    rows = batches(corpus, 0, args.batch_size, args.seq_len)
    steps, spent = 0, 0.0
    while spent < args.seconds:
        batch = next(rows)  # Python's packing does not count against PyTorch either.
        start = time.perf_counter()
        run.step(*batch, progress=spent / args.seconds)
        steps += 1
        spent += time.perf_counter() - start if steps > FREE_STEPS else 0
    return run.val_bpb(corpus, args.batch_size, args.eval_tokens), steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"depth": 4, "seq-len": 512, "batch-size": 8, "seconds": 300, "eval-tokens": 131072}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--mode", default="compiled-fp32", help="PyTorch's fastest, as train_speed.py finds it")
    args = parser.parse_args()
    # glibc reads its settings only as a process starts.
    if not TUNED_MALLOC.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | TUNED_MALLOC)
    torch.set_flush_denormal(True)
    with tempfile.TemporaryDirectory() as data:
        scoria("prepare", BOOKS, "--out", data)
        sizes = ["--seq-len", args.seq_len, "--batch-size", args.batch_size, "--eval-tokens", args.eval_tokens]
        budget = ["--time-budget", args.seconds, "--set", f"depth={args.depth}"]
        ours = train("--data", data, "--device", "cpu", *sizes, *budget).result
        print(f"Scoria {ours['precision']}: val_bpb {ours['val_bpb']:.4f} after {ours['num_steps']} steps", flush=True)
        score, steps = torch_score(Path(data), args)
        print(f"PyTorch {torch.__version__} {args.mode}: val_bpb {score:.4f} after {steps} steps")


if __name__ == "__main__":
    main()

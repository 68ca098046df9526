"""val_bpb against seconds of training: the fast recipe, the stock one, and the stock one in PyTorch.

Each point is a whole run, whose schedule ends with its budget.
"""

import argparse
import itertools
import json
import math
import os
import random
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from statistics import mean

import torch
from peers import BOOKS, Corpus, scoria, train
from torch_gpt import TorchRun, batches
from train_speed import SHAPES, TUNED_MALLOC

DEPTH, SEQ, BATCH, _ = SHAPES["default"]
# Compiling is left out of PyTorch's budget, as start-up is of Scoria's.
FREE_STEPS = 2
LABELS = {"torch": "gpt.cpp's model in PyTorch", "gpt": "gpt.cpp", "fast": "fast.cpp"}

Curve = dict[float, float]


def write_source_code(file: Path) -> Path:
    """A second kind of text: the Python files of the peers, each once, in a fixed random order."""
    packages = Path(sysconfig.get_path("purelib"))
    paths = [path for name in ("torch", "jax", "sympy", "scipy", "numpy") for path in (packages / name).rglob("*.py")]
    texts = sorted({path.read_text(errors="replace") for path in paths})
    random.Random(0).shuffle(texts)
    file.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return file


def torch_score(data: Path, seconds: float, seed: int, args: argparse.Namespace) -> float:
    corpus = Corpus(data)
    style, precision = args.mode.split("-")
    run = TorchRun(DEPTH, SEQ, precision, compiled=style == "compiled", seed=seed)
    rows = batches(corpus, 0, BATCH, SEQ)
    steps, spent = 0, 0.0
    while spent < seconds:
        batch = next(rows)  # Python's packing does not count against PyTorch either.
        start = time.perf_counter()
        run.step(*batch, progress=spent / seconds)
        steps += 1
        spent += time.perf_counter() - start if steps > FREE_STEPS else 0
    return run.val_bpb(corpus, BATCH, args.eval_tokens)


def score(name: str, data: Path, seconds: float, seed: int, args: argparse.Namespace) -> float:
    if name == "torch":
        return torch_score(data, seconds, seed, args)
    flags = ["--time-budget", seconds, "--seed", seed, "--eval-tokens", args.eval_tokens]
    return float(train(name, "--data", data, "--device", "cpu", *flags).result["val_bpb"])


def seconds_to_reach(curve: Curve, quality: float) -> str:
    """Between two budgets, val_bpb is taken as linear in the logarithm of time."""
    points = sorted(curve.items())
    if points[0][1] <= quality:
        return f"at most {points[0][0]:g} s"
    for (short, worse), (long, better) in itertools.pairwise(points):
        if better <= quality:
            return f"{short * math.pow(long / short, (worse - quality) / (worse - better)):.0f} s"
    return f"over {points[-1][0]:g} s"


def plot(curves: dict[str, Curve], file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.4), dpi=120, layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.semilogx(*zip(*sorted(curve.items()), strict=True), marker="o", label=LABELS[name])
    budgets = sorted({seconds for curve in curves.values() for seconds in curve})
    axes.set_xticks(budgets, [f"{seconds:g}" for seconds in budgets])
    axes.minorticks_off()
    axes.set(xlabel="Seconds of training", ylabel="val_bpb")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(file)


def budget(text: str) -> tuple[float, int]:
    seconds, _, seeds = text.partition("x")
    return float(seconds), int(seeds or 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"torch": "30 100 300", "gpt": "30 100 300x4", "fast": "10 30x4 100x4"}
    for name, budgets in defaults.items():
        usual = [budget(text) for text in budgets.split()]
        parser.add_argument(f"--{name}", type=budget, nargs="*", default=usual, help=f"SECONDSxSEEDS ({budgets})")
    parser.add_argument("--text", choices=["books", "code"], default="books")
    parser.add_argument("--mode", default="compiled-bf16", help="PyTorch's fastest, as train_speed.py finds it")
    parser.add_argument("--eval-tokens", type=int, default=262144)
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    # glibc reads its settings only as a process starts.
    if not TUNED_MALLOC.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | TUNED_MALLOC)
    torch.set_flush_denormal(True)
    runs = [(seed, name, seconds) for name in LABELS for seconds, seeds in vars(args)[name] for seed in range(seeds)]
    scores: dict[str, dict[float, list[float]]] = {name: {} for name in LABELS if vars(args)[name]}
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "corpus")
        scoria(
            "prepare", BOOKS if args.text == "books" else write_source_code(Path(folder, "code.jsonl")), "--out", data
        )
        # Seed by seed, so that a machine's drift falls on all sides.
        for seed, name, seconds in sorted(runs):
            value = score(name, data, seconds, seed + 1, args)
            scores[name].setdefault(seconds, []).append(value)
            print(f"{name}, {seconds:g} s, seed {seed + 1}: {value:.4f}", flush=True)
    curves = {name: {seconds: mean(values) for seconds, values in points.items()} for name, points in scores.items()}
    for name, curve in curves.items():
        print(f"{LABELS[name]}:", ", ".join(f"{value:.4f} at {seconds:g} s" for seconds, value in curve.items()))
        if name != "fast" and "fast" in curves:
            print(f"  fast.cpp reaches its {max(curve):g} s in {seconds_to_reach(curves['fast'], curve[max(curve)])}")
    if args.plot:
        plot(curves, args.plot)


if __name__ == "__main__":
    main()

"""Checks the GPT recipe against PyTorch: `gradients` after five steps, or `training` over 200."""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import mean

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench"))

import torch
from peers import BOOKS, Corpus, scoria, train
from safetensors.torch import load_file, save_file
from torch_gpt import TorchRun, batches


def sizes(args):
    return [
        "--data",
        args.data,
        "--seq-len",
        args.seq_len,
        "--batch-size",
        args.batch_size,
        "--set",
        f"depth={args.depth}",
    ]


def save_weights(run, path):
    save_file({name: weight.detach() for name, weight in run.weights.items()}, path)


def check_gradients(args, corpus):
    run = TorchRun(args.depth, args.seq_len, "fp32")
    data = batches(corpus, 0, args.batch_size, args.seq_len)
    for _ in range(5):
        run.step(*next(data), progress=0)
    save_weights(run, args.data / "weights")
    loss = run.backward(*next(batches(corpus, 0, args.batch_size, args.seq_len)))
    passed = True
    for precision, loss_limit, limit in (("fp32", 1e-5, 1e-4), ("bf16", 5e-2, 5e-2)):
        files = ["--init", args.data / "weights", "--save-gradients", args.data / "gradients"]
        result = train(*sizes(args), *files, "--steps", 1, "--eval-tokens", 1, "--precision", precision).result
        ours = load_file(args.data / "gradients")
        errors = {name: float((ours[name] - w.grad).norm() / w.grad.norm()) for name, w in run.weights.items()}
        worst, difference = max(errors, key=errors.get), abs(result["losses"][0] - loss)
        print(f"{precision}: loss differs by {difference:.1e}; worst gradient: {worst}, {errors[worst]:.1e}")
        passed &= difference <= loss_limit and all(error <= limit for error in errors.values())
    return passed


def check_training(args, corpus):
    scores = {"PyTorch fp32": [], "Scoria fp32": [], "Scoria bf16": []}
    for seed in range(args.seeds):
        run = TorchRun(args.depth, args.seq_len, "fp32", seed=seed)
        save_weights(run, args.data / "weights")
        data = batches(corpus, 0, args.batch_size, args.seq_len)
        for step in range(args.steps):
            run.step(*next(data), progress=step / args.steps)
        scores["PyTorch fp32"].append(run.val_bpb(corpus, args.batch_size, args.eval_tokens))
        for precision in ("fp32", "bf16"):
            flags = ["--init", args.data / "weights", "--steps", args.steps, "--eval-tokens", args.eval_tokens]
            scores[f"Scoria {precision}"].append(
                train(*sizes(args), *flags, "--precision", precision).result["val_bpb"]
            )
        print(f"seed {seed}:", ", ".join(f"{name} {values[-1]:.4f}" for name, values in scores.items()), flush=True)
    gaps = {name: mean(values) / mean(scores["PyTorch fp32"]) - 1 for name, values in scores.items()}
    for name, gap in gaps.items():
        print(f"{name}: mean val_bpb {mean(scores[name]):.4f} ({100 * gap:+.2f}%)")
    return all(abs(gap) <= 0.01 for gap in gaps.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["gradients", "training"])
    for name, default in {
        "depth": 4,
        "seq-len": 512,
        "batch-size": 8,
        "steps": 200,
        "seeds": 4,
        "eval-tokens": 65536,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    with tempfile.TemporaryDirectory() as folder:
        args.data = Path(folder)
        scoria("prepare", BOOKS, "--out", folder)
        passed = (check_gradients if args.check == "gradients" else check_training)(args, Corpus(args.data))
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())

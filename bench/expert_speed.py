"""A mixture of experts against the fastest way that PyTorch trains it in fp32, and its cost as the experts multiply.

The model is torchtitan's Qwen3 `debugmodel_moe` with two layers: width 256, and 8 of 64 experts of width 768.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median

from peers import ROOT, Measured, measure, train
from train_speed import TUNED_MALLOC, WARM_UP, step_seconds

ROWS, LENGTH = 8, 512
MODES = ["eager", "grouped_mm", "grouped_mm-compiled", "sorted", "sorted-compiled"]


def ours(precision: str, steps: int, *more: object) -> Measured:
    job = [ROOT / "suites/debug.job.toml", "--model.name", "qwen3", "--model.flavor", "debugmodel_moe"]
    sizes = ["--model.n_layers", 2, "--training.seq_len", LENGTH, "--training.local_batch_size", ROWS]
    run = ["--activation_checkpoint.mode", "none", "--optimizer.lr", 3e-4, "--steps", WARM_UP + steps]
    return train(*job, *sizes, *run, "--device", "cpu", "--precision", precision, *more)


def compare(precisions: list[str], modes: list[str], rounds: int, steps: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        ours("fp32", 0, "--checkpoint.enable", "--checkpoint.create_seed_checkpoint", "--checkpoint.folder", folder)
        sizes = ["--rows", ROWS, "--seq-len", LENGTH, "--steps", WARM_UP + steps]

        def theirs(mode: str) -> float:
            command = [sys.executable, ROOT / "bench/torch_experts.py", Path(folder, "step-0"), mode, *sizes]
            return step_seconds(measure(command, TUNED_MALLOC))

        trials = {}
        for mode in modes:
            try:
                trials[mode] = theirs(mode)
                print(f"PyTorch, {mode}: {trials[mode]:.2f} s a step", flush=True)
            except RuntimeError as error:
                print(f"PyTorch, {mode}, failed: {str(error).strip().splitlines()[-1][:200]}")
        fastest = min(trials, key=lambda mode: trials[mode])
        turns = [({p: step_seconds(ours(p, steps)) for p in precisions}, theirs(fastest)) for _ in range(rounds)]
    print(f"PyTorch, {fastest}: {median(peer for _, peer in turns):.2f} s a step")
    for precision in precisions:
        ratios = sorted(peer / own[precision] for own, peer in turns)
        seconds = median(own[precision] for own, _ in turns)
        print(f"Scoria {precision}: {seconds:.2f} s; ratio {median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")


def pass_seconds(precision: str, experts: int, steps: int) -> float:
    """Of one micro-batch's forward and backward passes: half of what two more of them add to a step."""
    one, three = (
        step_seconds(ours(precision, steps, "--model.num_experts", experts, "--training.global_batch_size", rows))
        for rows in (ROWS, 3 * ROWS)
    )
    return (three - one) / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precisions", nargs="+", default=["fp32", "int16"])
    parser.add_argument("--modes", nargs="+", default=MODES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=3, help="timed steps in a run")
    args = parser.parse_args()
    compare(args.precisions, args.modes, args.rounds, args.steps)
    for precision in args.precisions:
        few, many = (pass_seconds(precision, experts, args.steps) for experts in (16, 64))
        print(f"Scoria {precision}, forward and backward: {few:.2f} s with 16 experts and {many:.2f} s with 64")


if __name__ == "__main__":
    main()

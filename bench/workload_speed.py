"""The rates of five workloads of `scoria bench` on the CPU, against PyTorch's fastest mode at equal shapes."""

import argparse
import json
import subprocess
import sys
import tempfile
from statistics import geometric_mean, median

from peers import ROOT, SCORIA, measure
from train_speed import TUNED_MALLOC, WARM_UP, candidate_modes

# The full models with small batches. Llama keeps the widths of 7B, and two of its layers.
FULL_SIZES = {
    "resnet": "--batch-size 8",
    "bert": "--batch-size 2",
    "t5": "--batch-size 1",
    "whisper": "--batch-size 2",
    "generate": "--batch-size 1 --set layers=2 --set prompt=16 --set length=48",
}


def run(arguments: list[str]) -> str:
    command = [SCORIA, "bench", "workload", *arguments, "--device", "cpu"]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def our_rate(arguments: list[str], steps: int) -> tuple[float, str]:
    """And the precision that Scoria chose."""
    output = run([*arguments, "--warmup", str(WARM_UP), "--observations", str(steps)])
    events = [json.loads(line) for line in output.splitlines()]
    if "skipped" in events[0]:
        sys.exit(f"{arguments[0]} was skipped: {events[0]['skipped']}")
    precision = next(event["workload"]["precision"] for event in events if "workload" in event)
    return median(event["rate"] for event in events if "rate" in event), precision


def compare(name: str, size: str, modes: list[str], rounds: int, steps: int) -> float:
    arguments = [name, "--size", size, *(FULL_SIZES[name].split() if size == "full" else [])]
    print(" ".join(arguments), flush=True)
    described = run([*arguments, "--describe"])
    units = json.loads(described)["units"]
    ratios = []
    with tempfile.NamedTemporaryFile("w") as file:
        print(described, file=file, flush=True)
        for _ in range(rounds):
            command = [sys.executable, ROOT / "bench/torch_workloads.py", name, file.name, "--steps", steps]
            theirs = measure([*command, "--modes", *modes], TUNED_MALLOC).result
            rates = theirs["rates"]
            for mode in modes:
                text = f"{rates[mode]:.4g} {units}/s" if mode in rates else "left out, being far behind when eager"
                print(f"  PyTorch {theirs['version']} {mode}: {text}")
            ours, precision = our_rate(arguments, steps)
            print(f"  Scoria {precision}: {ours:.4g} {units}/s", flush=True)
            modes = [max(rates, key=rates.get)]
            ratios.append(ours / rates[modes[0]])
    print(f"  speed ratio {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) against {modes[0]}", flush=True)
    return float(median(ratios))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=FULL_SIZES, default=list(FULL_SIZES))
    parser.add_argument("--size", choices=["tiny", "full"], default="full")
    parser.add_argument("--modes", nargs="+", help="such as eager-fp32 or compiled-bf16")
    parser.add_argument("--rounds", type=int, default=1, help="later rounds run only PyTorch's fastest mode")
    parser.add_argument("--steps", type=int, default=3, help="timed steps in a run")
    args = parser.parse_args()
    known = [] if args.modes else candidate_modes()
    modes = args.modes or [mode for style in ("eager", "compiled") for mode in known if mode.startswith(style)]
    ratios = [compare(name, args.size, modes, args.rounds, args.steps) for name in args.workloads]
    print(f"geometric mean {geometric_mean(ratios):.2f}; lowest {min(ratios):.2f}")


if __name__ == "__main__":
    main()

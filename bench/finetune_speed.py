"""Fine-tuning and generation with SmolLM2-135M-Instruct, against transformers and peft, in fp32."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from peers import ROOT, Measured, measure, scoria
from train_speed import TUNED_MALLOC, WARM_UP, step_seconds

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROWS, LENGTH, NEW_TOKENS = 2, 512, 64


def theirs(task: str, mode: str, *more: object) -> Measured:
    return measure([sys.executable, ROOT / "bench/torch_finetune.py", MODEL, task, mode, *more], TUNED_MALLOC)


def ours(method: str, precision: str, steps: int) -> Measured:
    with tempfile.TemporaryDirectory() as run:
        flags = ["--seq-len", LENGTH, "--steps", WARM_UP + steps, "--precision", precision, "--checkpoint.no_enable"]
        flags += ["--lora"] * (method == "lora")
        measured = scoria("finetune", MODEL, "--data", ROOT / "examples/chat.jsonl", "--out", run, *flags)
        events = [json.loads(line) for line in Path(run, "events.jsonl").read_text().splitlines()]
    measured.result["step_seconds"] = [event["seconds"] for event in events if event["event"] == "step"]
    print(f"{method}, {precision}: {step_seconds(measured):.2f} s a step, {measured.peak_rss_mb:.0f} MB", flush=True)
    return measured


def tune(method: str, modes: list[str], steps: int) -> None:
    own = {precision: step_seconds(ours(method, precision, steps)) for precision in ("fp32", "int16")}
    for mode in modes:
        peer = theirs(method, mode, "--rows", ROWS, "--seq-len", LENGTH, "--steps", WARM_UP + steps)
        ratios = ", ".join(f"{step_seconds(peer) / seconds:.2f} in {name}" for name, seconds in own.items())
        print(f"{method}, {mode}: {step_seconds(peer):.2f} s, {peer.peak_rss_mb:.0f} MB; ratios {ratios}", flush=True)


def generate(modes: list[str]) -> None:
    flags = ["--prompt", (ROOT / "README.md").read_text()[:1800], "--tokens", NEW_TOKENS + 1, "--temperature", 0]
    runs = [scoria("sample", MODEL, *flags, "--precision", "fp32", "--timings").result for _ in range(3)]
    reading = min(run["prompt_seconds"] for run in runs)
    token = min(run["decode_seconds"] / (len(run["ids"]) - 1) for run in runs)
    length = len(runs[0]["prompt_ids"])
    print(f"Scoria: {reading:.3f} s for a prompt of {length}, then {1 / token:.1f} tokens/s", flush=True)
    for mode in modes:
        peer = theirs("generate", mode, "--seq-len", length, "--steps", NEW_TOKENS).result
        ratios = f"ratios {peer['reading'] / reading:.2f} and {peer['token'] / token:.2f}"
        print(f"{mode}: {peer['reading']:.3f} s, then {1 / peer['token']:.1f} tokens/s; {ratios}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=["full", "lora", "generate"])
    parser.add_argument("--modes", nargs="*", default=["eager", "compiled"])
    parser.add_argument("--steps", type=int, default=3)
    options = parser.parse_args()
    for task in options.tasks:
        if task == "generate":
            generate(options.modes)
        else:
            tune(task, options.modes, options.steps)


if __name__ == "__main__":
    main()

"""The GPT's CPU kernels, by how far each is from the host's measured limits of compute and bandwidth."""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

from peers import BOOKS, scoria
from train_speed import SHAPES, WARM_UP

SHOWN = 12


def profile(data: Path, shape: str, precision: str, bytes_a_second: float) -> None:
    depth, seq, batch, total = SHAPES[shape]
    flags = ["--data", data, "--seq-len", seq, "--batch-size", batch, "--total-batch-size", total, "--eval-tokens", seq]
    flags += ["--steps", WARM_UP + 1, "--set", f"depth={depth}", "--device", "cpu", "--precision", precision]
    with tempfile.TemporaryDirectory() as run:
        peak = scoria("train", *flags, "--trace", "--out", run).result["peak_flops"]
        launches = json.loads(Path(run, "trace.json").read_text())["traceEvents"]
    taken: Counter[str] = Counter()
    least: Counter[str] = Counter()
    for launch in launches:
        name, work = launch["name"], launch["args"]
        flops = work["flops"] / (2 if name.endswith("symmetric") else 1)
        for key in (name, "all " + name.split()[0].replace("kernel", "generated"), "all"):
            taken[key] += round(launch["dur"])
            least[key] += round(1e6 * max(flops / peak, work["bytes"] / bytes_a_second))
    print(f"depth {depth}, context {seq}, batch {batch}: {peak / 1e9:.0f} GFLOP/s, {bytes_a_second / 1e9:.0f} GB/s")
    print("      ms  at the limit  of the limit")
    names = [name for name, _ in (taken - least).most_common() if not name.startswith("all")][:SHOWN]
    for name in names + sorted(name for name in taken if name.startswith("all")):
        print(f"{taken[name] / 1e3:8.1f} {least[name] / 1e3:13.1f} {least[name] / max(taken[name], 1):13.0%}  {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["default", "small", "large"])
    parser.add_argument("--precision", default="auto", help="int16 is held to fp32's peak, which it can pass")
    args = parser.parse_args()
    # Of main memory, so a kernel that works in cache can pass 100%.
    bandwidth = 1e9 * scoria("doctor", "--level", 2, "--device", "cpu").result["cpu"]["measurements"]["memory_gbps"]
    with tempfile.TemporaryDirectory() as data:
        scoria("prepare", BOOKS, "--out", data)
        for shape in args.shapes:
            profile(Path(data), shape, args.precision, bandwidth)


if __name__ == "__main__":
    main()

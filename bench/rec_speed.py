"""PaddleRec's DNN at batch 512 on Criteo-shaped slot text, parsing included, against PyTorch and PaddleRec itself.

PADDLEREC names a checkout of PaddleRec; without it, that peer is left out."""

import argparse
import itertools
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import harmonic_mean, median

import numpy as np
from peers import ROOT, SHARED, Measured, measure, scoria
from train_speed import TUNED_MALLOC

CONFIG = "models/rank/dnn/config_bigdata.yaml"
BATCH = 512
# About the number of different values in each of Criteo's 26 columns.
VALUES = [1460, 583, 10**7, 2 * 10**6, 305, 24, 12517, 633, 3, 93145, 5683, 8 * 10**6, 3194, 27, 14992, 5 * 10**6, 10]
VALUES += [5652, 2173, 4, 7 * 10**6, 18, 15, 286181, 105, 142572]
RANGES = np.array([20, 603, 100, 50, 64000, 500, 100, 50, 500, 10, 10, 10, 50])


def write_rows(folder: Path, batches: int, table_rows: int = 1000001) -> Path:
    """Ids follow Zipf's law within each slot, and are hashed over the whole table."""
    folder.mkdir()
    random = np.random.default_rng(0)
    form = "click:%d" + " dense_feature:%.12g" * 13 + "".join(f" {slot + 1}:%d" for slot in range(26)) + "\n"
    with (folder / "part-0").open("w") as file:
        for _ in range(batches):
            ranks = (np.add(VALUES, 1) ** random.random((BATCH, 26))).astype(np.int64)
            ids = (ranks * 26 + np.arange(26)) * 2654435761 % 2**32 % table_rows
            dense = np.floor(random.exponential(RANGES / 5, (BATCH, 13))) / RANGES
            labels = random.random(BATCH) < 0.1 + 0.3 * (ranks[:, 0] % 2)
            file.writelines(form % tuple(row) for row in np.column_stack([labels, dense, ids]).tolist())
    return folder


def ours(data: Path, *overrides: str, flags: tuple[object, ...] = ()) -> Measured:
    with tempfile.TemporaryDirectory() as out:
        settings = [f"runner.train_data_dir={data}", f"runner.model_save_path={out}", "runner.epochs=1", *overrides]
        return scoria("rec", "train", "-m", SHARED / "data/paddlerec" / CONFIG, *flags, "-o", *settings)


def rate(run: Measured) -> float:
    return float(run.result["epochs"][0]["samples_per_second"])


def pytorch(data: Path, flags: list[str]) -> float:
    command: list[object] = [sys.executable, ROOT / "bench/torch_rec.py", data / "part-0", *flags]
    return float(measure(command, TUNED_MALLOC).result["samples_per_second"])


def paddlerec(data: Path, workers: int) -> float:
    checkout = Path(os.environ["PADDLEREC"])
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, str(checkout / "tools/trainer.py"), "-m", str(checkout / CONFIG), "-o"]
        command += [f"runner.train_data_dir={data}", f"runner.model_save_path={out}", "runner.epochs=1"]
        command += [f"runner.num_workers={workers}"]
        log = subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ | TUNED_MALLOC).stderr
    # The first two lines include its start.
    return float(harmonic_mean(map(float, re.findall(r"ips: ([\d.]+)", log)[2:])))


def spread(ratios: list[float]) -> str:
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def against_pytorch(data: Path, short: Path, rounds: int, adams: list[str], only_fp32: bool) -> None:
    for mode in adams:
        is_lazy = mode == "lazy"
        lazy = ["--lazy"] if is_lazy else []
        choices = [a + b for a, b in itertools.product([[]] if only_fp32 else [[], ["--bf16"]], [[], ["--compile"]])]
        trials = [pytorch(short, lazy + flags) for flags in choices]
        print(f"{mode}, PyTorch:", ", ".join(f"{f or 'eager'} {r:,.0f}" for f, r in zip(choices, trials, strict=True)))
        for precision, allowed in [("fp32", 2)] if only_fp32 else [("auto", 4), ("fp32", 2)]:
            best = choices[trials.index(max(trials[:allowed]))]
            setting, flags = f"hyper_parameters.optimizer.lazy_mode={is_lazy}", ("--precision", precision)
            pairs = [(rate(ours(data, setting, flags=flags)), pytorch(data, lazy + best)) for _ in range(rounds)]
            own, peer = map(median, zip(*pairs, strict=True))
            ratio = spread([a / b for a, b in pairs])
            print(f"{mode}, {precision}: {own:,.0f} samples/s, PyTorch {best} {peer:,.0f}; {ratio}", flush=True)


def against_paddlerec(data: Path, short: Path, rounds: int) -> None:
    workers = max((0, 1), key=lambda count: paddlerec(short, count))
    runs = [
        (rate(ours(data)), rate(ours(data, flags=("--precision", "fp32"))), paddlerec(short, workers))
        for _ in range(rounds)
    ]
    print(f"PaddleRec with {workers} workers: {median(run[2] for run in runs):,.0f} samples/s")
    print(f"against it: auto {spread([a / c for a, _, c in runs])}, fp32 {spread([b / c for _, b, c in runs])}")


def scaling(work: Path, data: Path, batches: int) -> None:
    # A model so small that parsing is nearly all, with the program held to one core.
    tiny = ["fc_sizes=[]", "sparse_feature_dim=1", "optimizer.lazy_mode=True"]
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    seconds = min(batches * BATCH / rate(ours(data, *(f"hyper_parameters.{key}" for key in tiny))) for _ in range(3))
    os.sched_setaffinity(0, cores)
    print(f"parsing and a linear model on one core: {(data / 'part-0').stat().st_size / seconds / 1e6:.0f} MB/s")

    (tenfold := work / "tenfold").mkdir()
    for copy in range(10):
        (tenfold / f"part-{copy}").symlink_to(data / "part-0")
    print("peak memory, once and ten times the rows:", *(f"{ours(d).peak_rss_mb:.0f} MB" for d in (data, tenfold)))

    for rows in (10**3, 10**6, 10**7):
        folder = write_rows(work / str(rows), 100, rows)
        settings = [f"hyper_parameters.sparse_feature_number={rows}", "hyper_parameters.optimizer.lazy_mode=True"]
        step = BATCH / max(rate(ours(folder, *settings)) for _ in range(3))
        print(f"lazy step with {rows:,} rows: {1e3 * step:.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=400)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--adam", nargs="+", choices=["every-row", "lazy"], default=["every-row", "lazy"])
    parser.add_argument("--fp32", action="store_true", help="hold Scoria and PyTorch to fp32")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        data, short = write_rows(work / "data", args.batches), write_rows(work / "short", 64)
        scaling(work, data, args.batches)
        against_pytorch(data, short, args.rounds, args.adam, args.fp32)
        if "PADDLEREC" in os.environ:
            against_paddlerec(data, short, args.rounds)


if __name__ == "__main__":
    main()

"""DIN and DIEN at their configs' sizes, in fp32, against PyTorch's faster mode. Histories are full, and then short."""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from peers import ROOT, SHARED, measure, scoria
from rec_speed import rate, spread
from train_speed import TUNED_MALLOC


def write_rows(file: Path, count: int, mean_length: int) -> None:
    random = np.random.default_rng(0)
    with file.open("w") as out:
        for _ in range(count):
            length = 100 if mean_length == 100 else min(1 + random.geometric(1 / (mean_length - 1)), 100)
            items = (63000 ** random.random(length + 1)).astype(int)
            cells = (items[1:], 1 + items[1:] % 800, items[:1], 1 + items[:1] % 800, items[:1] % 2)
            print(*(" ".join(map(str, cell)) for cell in cells), sep=";", file=out)


def ours(model: str, file: Path) -> float:
    with tempfile.TemporaryDirectory() as out:
        keys = [f"runner.train_data_dir={file}", f"runner.model_save_path={out}", "runner.epochs=1"]
        config = SHARED / f"data/paddlerec/models/rank/{model}/config.yaml"
        keys += ["runner.train_batch_size=32", "runner.print_interval=100"]
        return rate(scoria("rec", "train", "-m", config, "--precision", "fp32", "-o", *keys))


def pytorch(model: str, file: Path, flags: list[str]) -> float:
    command: list[object] = [sys.executable, ROOT / "bench/torch_histories.py", model, file, *flags]
    return float(measure(command, TUNED_MALLOC).result["samples_per_second"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--lengths", type=int, nargs="+", default=[100, 8], help="a history's mean length")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "rows.txt")
        for model, batches in (("din", 400), ("dien", 40)):
            for length in args.lengths:
                write_rows(file, 32 * batches, length)
                trials = {flags: pytorch(model, file, flags.split()) for flags in ("", "--compile")}
                best = max(trials, key=trials.__getitem__)
                pairs = [(ours(model, file), pytorch(model, file, best.split())) for _ in range(args.rounds)]
                own, peer = map(median, zip(*pairs, strict=True))
                ratio = spread([a / b for a, b in pairs])
                print(f"{model}, {length}: {own:,.0f} samples/s, PyTorch {best} {peer:,.0f}; {ratio}", flush=True)


if __name__ == "__main__":
    main()

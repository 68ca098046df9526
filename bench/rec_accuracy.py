"""Held-out AUC of `rec convert`'s default on public tables, beside tuned logistic regression and FuxiCTR's DeepFM.

With --inner, the test rows are dropped and a fifth of the others take their place: the default was chosen that way.
"""

import argparse
import csv
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import mean

import numpy as np
import scipy.sparse
from peers import ROOT, measure, scoria
from rec_tables import TABLES, Rows, Table
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score


def write(table: Table, work: Path) -> None:
    for name, rows, first in (("train", table.train, 0), ("test", table.test, len(table.train))):
        with (work / f"{name}.csv").open("w") as file:
            times = [[first + i] * table.is_by_time for i in range(len(rows))]
            csv.writer(file).writerow([*table.columns, "label"] + ["time"] * table.is_by_time)
            csv.writer(file).writerows([*row, *time] for row, time in zip(rows, times, strict=True))


def ours(table: Table, work: Path, seeds: int, overrides: list[str]) -> str:
    by_time = ["--time", "time", "--user", "user"] * table.is_by_time
    scoria(
        "rec",
        "convert",
        work / "train.csv",
        "--test",
        work / "test.csv",
        "--label",
        "label",
        *by_time,
        "--out",
        work / "data",
    )
    results, seconds = [], []
    for seed in range(seeds):
        flags = [
            "-m",
            work / "data/config.yaml",
            "--precision",
            "fp32",
            "--seed",
            seed,
            *["-o", *overrides] * bool(overrides),
        ]
        seconds.append(scoria("rec", "train", *flags, "--overwrite").seconds)
        results.append(scoria("rec", "infer", *flags).result["epochs"][-1])
    aucs, linear = [result["auc"] for result in results], mean(result["linear_model"]["auc"] for result in results)
    shutil.rmtree(next((work / "data").glob("output_model_*")))
    spread, epochs = f"({min(aucs):.4f} to {max(aucs):.4f})", [result["epoch"] for result in results]
    return f"{mean(aucs):.4f} {spread} in {mean(seconds):.0f} s, at epochs {epochs}; its own linear model {linear:.4f}"


def logistic_regression(table: Table) -> str:
    """Its penalty is chosen on a fifth of the training rows, and then it trains on all. Numbers are categories too."""

    def auc(train: Rows, test: Rows, strength: float) -> float:
        rows = train + test
        marks = [
            {
                f"{name} {item}": 1
                for name, cell in zip(table.columns, row, strict=False)
                for item in (cell.split("|") if name in table.lists else [cell])
                if name != "weight"
            }
            for row in rows
        ]
        amounts = np.log1p([[float(row[table.columns.index(name)]) for name in table.numbers] for row in rows])
        x = scipy.sparse.hstack([DictVectorizer().fit_transform(marks), (amounts - amounts.mean(0)) / amounts.std(0)])
        x, y = x.tocsr(), [row[-1] for row in rows]
        model = LogisticRegression(C=strength, max_iter=2000).fit(x[: len(train)], y[: len(train)])
        return float(roc_auc_score(y[len(train) :], model.decision_function(x[len(train) :])))

    inner = table.inner()
    strength = max((0.1, 0.3, 0.6, 1, 2, 4, 10), key=lambda strength: auc(inner.train, inner.test, strength))
    return f"{auc(table.train, table.test, strength):.4f} at C = {strength}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=[name for name in TABLES if name != "generated"])
    parser.add_argument("--peers", nargs="*", default=["logistic", "fuxictr"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--inner", action="store_true")
    parser.add_argument("-o", nargs="+", default=[], help="overrides for the default")
    args = parser.parse_args()
    for name in args.tables:
        table = TABLES[name]().inner() if args.inner else TABLES[name]()
        with tempfile.TemporaryDirectory() as folder:
            write(table, work := Path(folder))
            if args.seeds > 0:
                print(f"{name}, Scoria: {ours(table, work, args.seeds, args.o)}", flush=True)
            if "logistic" in args.peers:
                print(f"{name}, logistic regression: {logistic_regression(table)}", flush=True)
            if "fuxictr" in args.peers and not name.startswith("movietweetings"):
                peer = measure([sys.executable, ROOT / "bench/fuxictr_deepfm.py", work, ",".join(table.lists)])
                print(f"{name}, FuxiCTR's DeepFM: {peer.result}", flush=True)


if __name__ == "__main__":
    main()

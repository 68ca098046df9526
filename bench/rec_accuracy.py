"""Held-out AUC on MovieTweetings: `rec convert`'s settings, PaddleRec's stock DNN and logistic regression.

With --inner, the test rows are dropped and a fifth of the others take their place: settings are chosen that way."""

import argparse
import csv
import tempfile
from pathlib import Path
from statistics import median

from peers import SHARED, scoria
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OneHotEncoder

DATA = SHARED / "data/movietweetings"
Rows = list[list[str]]


def ratings() -> Rows:
    """In order of time: user, film, year, first genre, and whether the rating is 8 or more."""
    films = {}
    for line in (DATA / "movies.dat").read_text().splitlines():
        film, title, genres = line.split("::")
        films[film] = [title[-5:-1], genres.split("|")[0]]
    lines = [line.split("::") for line in (DATA / "ratings.dat").read_text().splitlines()]
    lines.sort(key=lambda row: (int(row[3]), int(row[0]), int(row[1])))
    return [[user, film, *films[film], str(int(int(rating) >= 8))] for user, film, rating, _ in lines]


def split(rows: Rows) -> tuple[Rows, Rows]:
    return [row for i, row in enumerate(rows) if i % 5 != 4], rows[4::5]


def median_auc(config: Path, work: Path, overrides: list[str]) -> str:
    aucs = []
    for seed in range(5):
        paths = [f"runner.{key}={work / 'model'}" for key in ("model_save_path", "infer_load_path")]
        flags = ["-m", config, "--seed", seed, "-o", *paths, *overrides]
        scoria("rec", "train", *flags)
        aucs.append((scored := scoria("rec", "infer", *flags).result["epochs"][-1])["auc"])
    return f"{median(aucs):.4f} ({min(aucs):.4f} to {max(aucs):.4f}); the last run's epoch {scored['epoch']}"


def stock_dnn(train: Rows, test: Rows, work: Path) -> str:
    """Ids without collisions, in the first four slots; the rest are 0."""
    ids: dict[tuple[int, str], int] = {}
    for name, rows in (("train", train), ("test", test)):
        with (work / f"{name}.txt").open("w") as file:
            for *values, label in rows:
                slots = [ids.setdefault(key, len(ids) + 1) for key in enumerate(values)] + [0] * 22
                print(
                    f"click:{label}",
                    *["dense_feature:0"] * 13,
                    *(f"{i + 1}:{v}" for i, v in enumerate(slots)),
                    file=file,
                )
    config = SHARED / "data/paddlerec/models/rank/dnn/config_bigdata.yaml"
    paths = [f"runner.{name}_data_dir={work / name}.txt" for name in ("train", "test")]
    return median_auc(config, work, [*paths, "runner.infer_start_epoch=3"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inner", action="store_true")
    parser.add_argument("-o", nargs="+", default=[], help="overrides for DeepFM")
    args = parser.parse_args()
    rows = split(ratings())[0] if args.inner else ratings()
    train, test = split(rows)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        with (work / "ratings.csv").open("w") as file:
            csv.writer(file).writerows([["user", "film", "year", "genre", "liked"], *rows])
        scoria("rec", "convert", work / "ratings.csv", "--label", "liked", "--positive", 1, "--out", work / "data")
        print("DeepFM:", median_auc(work / "data/config.yaml", work, args.o), flush=True)
        print("stock DNN:", stock_dnn(train, test, work))
    encoder = OneHotEncoder(handle_unknown="ignore").fit([row[:-1] for row in train])
    features = [encoder.transform([row[:-1] for row in part]) for part in (train, test)]
    model = LogisticRegression(max_iter=5000, tol=1e-6).fit(features[0], [row[-1] for row in train])
    print(f"logistic regression: {roc_auc_score([row[-1] for row in test], model.decision_function(features[1])):.4f}")


if __name__ == "__main__":
    main()

"""FuxiCTR's DeepFM on the train.csv and test.csv of a folder, with its penalty chosen on a tenth of the training rows.

FUXICTR_DEEPFM names the folder with DeepFM.py, from FuxiCTR's model_zoo. Numbers are categories, in 100 quantiles.
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from fuxictr.features import FeatureMap

sys.path.insert(0, os.environ["FUXICTR_DEEPFM"])
from DeepFM import DeepFM


class Batches:
    def __init__(self, columns: dict[str, torch.Tensor], rows: Any, size: int) -> None:
        self.columns, self.rows, self.size = columns, torch.tensor(rows), size

    def __len__(self) -> int:
        return -(-len(self.rows) // self.size)

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        for rows in self.rows[torch.randperm(len(self.rows))].tensor_split(len(self)):
            yield {name: column[rows] for name, column in self.columns.items()}


def main() -> None:
    torch.set_flush_denormal(True)
    work, lists = Path(sys.argv[1]), sys.argv[2].split(",")
    train, test = (pd.read_csv(work / f"{name}.csv", keep_default_na=False) for name in ("train", "test"))
    table = pd.concat([train, test], ignore_index=True)
    validation, training = np.split(np.random.default_rng(0).permutation(len(train)), [len(train) // 10])
    features = FeatureMap("table", str(work))
    features.labels, features.default_emb_dim = ["label"], 10
    columns = {"label": torch.tensor(table.pop("label").to_numpy())}
    for name, cells in table.items():
        if name in ("weight", "gain", "loss"):
            cells = pd.qcut(cells.where(cells > 0), 100, labels=False, duplicates="drop")
        items = [str(cell).split("|") if name in lists else [str(cell)] for cell in cells]
        ids = {item: i + 1 for i, item in enumerate(dict.fromkeys(item for row in training for item in items[row]))}
        width = max(map(len, items))
        padded = [[ids.get(item, len(ids) + 1) for item in row] + [0] * (width - len(row)) for row in items]
        columns[name] = torch.tensor(padded).squeeze(1)
        spec: dict[str, Any] = {"source": "", "type": "categorical", "vocab_size": len(ids) + 2, "padding_idx": 0}
        as_list = {"type": "sequence", "max_len": width, "feature_encoder": "layers.MaskedAveragePooling()"}
        features.features[name] = spec | as_list if name in lists else spec
    features.num_fields = len(features.features)
    common = {"verbose": 0, "model_root": str(work), "metrics": ["AUC"], "optimizer": "adam", "embedding_dim": 10}
    common |= {"loss": "binary_crossentropy", "hidden_units": [400] * 3, "batch_norm": True}
    results = []
    for penalty in (0.001, 0.01, 0.1, 0.3):
        torch.manual_seed(0)
        model = DeepFM(features, embedding_regularizer=penalty, net_dropout=0.2, **common)
        os.makedirs(model.model_dir, exist_ok=True)
        model.fit(Batches(columns, training, 2048), 50, Batches(columns, validation, 8192))
        scores = [
            model.evaluate(Batches(columns, rows, 8192))["AUC"]
            for rows in (validation, np.arange(len(train), len(table)))
        ]
        results.append({"validation": round(scores[0], 4), "auc": round(scores[1], 4), "penalty": penalty})
    print(json.dumps({"best": max(results, key=lambda result: result["validation"]), "all": results}))


if __name__ == "__main__":
    main()

"""PaddleRec's DIN or DIEN in PyTorch, for one epoch. Prints one JSON object.

It has the shorter form of the attention that Scoria uses, and sparse gradients. Its rows are parsed before the clock
starts, and each batch is only as long as its longest history.
"""

import argparse
import json
import time
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

ITEMS, CATEGORIES, WIDTH, BATCH = 63001, 801, 128, 32


def batches(file: Path) -> list[tuple[Tensor, ...]]:
    rows = [[torch.tensor(list(map(int, cell.split()))) for cell in line.split(";")] for line in file.open()]
    groups = (rows[first : first + BATCH] for first in range(0, len(rows), BATCH))
    return [tuple(pad_sequence(list(cells), batch_first=True) for cells in zip(*g, strict=True)) for g in groups]


class Tables(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.items, self.categories = (nn.Embedding(count, WIDTH // 2, sparse=True) for count in (ITEMS, CATEGORIES))
        for table in (self.items, self.categories):
            nn.init.xavier_uniform_(table.weight)

    def forward(self, items: Tensor, categories: Tensor) -> Tensor:
        return torch.cat([self.items(items), self.categories(categories)], 2)


def after_first_layer() -> nn.Module:
    return nn.Sequential(nn.Sigmoid(), nn.Linear(80, 40), nn.Sigmoid(), nn.Linear(40, 1))


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.rest = nn.Linear(4 * WIDTH, 80), after_first_layer()

    def forward(self, items: Tensor, query: Tensor, is_item: Tensor) -> Tensor:
        a, b, c, d = self.first.weight.chunk(4, 1)
        fits = self.rest(items @ (a + c).T + (items * query) @ d.T + (query @ (b - c).T + self.first.bias))
        return torch.where(is_item, fits * WIDTH**-0.5, -1e9).softmax(1) * items


class Model(nn.Module):
    def __init__(self, is_dien: bool) -> None:
        super().__init__()
        self.is_dien, self.attention, self.interest = is_dien, Attention(), nn.Linear(WIDTH, WIDTH)
        self.history, self.target, self.query, self.negatives = (Tables() for _ in range(4))
        self.extraction, self.evolution = (nn.GRU(WIDTH, WIDTH, layers, batch_first=True) for layers in (2, 1))
        self.top, self.bias = (
            nn.Sequential(nn.Linear(2 * WIDTH, 80), after_first_layer()),
            nn.Embedding(ITEMS, 1, sparse=True),
        )

    def auxiliary_loss(self, items: Tensor, is_item: Tensor) -> Tensor:
        states = self.extraction(items)[0][:, :-1]
        negatives = self.negatives(*(torch.randint(1, count, states.shape[:2]) for count in (ITEMS, CATEGORIES)))
        fits = torch.stack([(states * items[:, 1:]).sum(2), (states * negatives).sum(2).clamp(-15, 15)], 2)
        return (torch.log(1e-8 + fits.sigmoid()) * is_item[:, 1:]).sum() / len(items)

    def forward(self, ids: Tensor, categories: Tensor, item: Tensor, category: Tensor, labels: Tensor) -> Tensor:
        items, is_item = self.history(ids, categories), (ids > 0).unsqueeze(2)
        attended = self.attention(items, self.query(item, category), is_item)
        if self.is_dien:
            interest = self.evolution(attended)[0][torch.arange(len(ids)), is_item.sum((1, 2)) - 1]
        else:
            interest = self.interest(attended.sum(1))
        logits = self.top(torch.cat([interest, self.target(item, category)[:, 0]], 1)) + self.bias(item)[:, 0]
        loss = nn.functional.binary_cross_entropy_with_logits(logits, labels.float())
        return loss + self.auxiliary_loss(items, is_item) if self.is_dien else loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["din", "dien"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--compile", action="store_true", help="the attention: it takes no GRU or sparse gradient")
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    model, data = Model(args.model == "dien"), batches(args.file)
    if args.compile:
        model.attention.compile()
    optimizer = torch.optim.SGD(model.parameters(), 0.85)

    def step(batch: tuple[Tensor, ...]) -> float:
        (loss := model(*batch)).backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.detach())

    for batch in data[:10]:
        step(batch)
    start = time.perf_counter()
    losses = [step(batch) for batch in data]
    print(json.dumps({"samples_per_second": len(data) * BATCH / (time.perf_counter() - start), "loss": losses[-1]}))


if __name__ == "__main__":
    main()

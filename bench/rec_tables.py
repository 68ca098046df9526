"""The public tables of rec_accuracy.py. SCORIA_TABLES names a folder with these:

frappe/frappe.{validation,test}.libfm         Baltrunas et al. (2015): the two smaller parts of He and Chua (2017)
ml-100k/ml-100k.{inter,item,user}             Harper and Konstan (2015), in RecBole's files
adult/adult.{data,test}                       Becker and Kohavi (1996)
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from peers import SHARED

SOURCES = Path(os.environ.get("SCORIA_TABLES", SHARED / "data"))
Rows = list[list[str]]


@dataclass
class Table:
    """The label is each row's last cell."""

    columns: list[str]
    train: Rows
    test: Rows
    numbers: tuple[str, ...] = ()
    lists: tuple[str, ...] = ()
    is_by_time: bool = False

    def inner(self) -> "Table":
        """Without the test rows, whose place a fifth of the others take."""
        return Table(self.columns, *split(self.train, self.is_by_time), self.numbers, self.lists, self.is_by_time)


def split(rows: Rows, by_time: bool) -> tuple[Rows, Rows]:
    if by_time:
        return rows[: len(rows) * 4 // 5], rows[len(rows) * 4 // 5 :]
    return [row for i, row in enumerate(rows) if i % 5 != 4], rows[4::5]


def cells(file: Path, separator: str) -> Rows:
    return [line.split(separator) for line in file.read_text(errors="replace").splitlines() if separator in line]


def movietweetings(by_time: bool) -> Table:
    """Whether a rating is 8 or more. The rows are in order of time."""
    folder = SHARED / "data/movietweetings"
    films = {film: [title[-5:-1], genres] for film, title, genres in cells(folder / "movies.dat", "::")}
    ratings = sorted(cells(folder / "ratings.dat", "::"), key=lambda row: (int(row[3]), int(row[0]), int(row[1])))
    rows = [[user, film, *films[film], str(int(int(rating) >= 8))] for user, film, rating, _ in ratings]
    return Table(["user", "film", "year", "genres"], *split(rows, by_time), lists=("genres",), is_by_time=by_time)


def movielens() -> Table:
    """Whether a rating is 4 or more."""
    films, users = (
        {row[0]: row[1:] for row in cells(SOURCES / f"ml-100k/ml-100k.{kind}", "\t")} for kind in ("item", "user")
    )
    rows = [
        [user, film, *users[user], films[film][1] * films[film][1].isdigit(), films[film][2].replace(" ", "|")]
        + [str(int(int(rating) >= 4))]
        for user, film, rating, _ in cells(SOURCES / "ml-100k/ml-100k.inter", "\t")[1:]
    ]
    columns = ["user", "film", "age", "gender", "occupation", "zip", "year", "genres"]
    return Table(columns, *split(rows, by_time=False), lists=("genres",))


def adult() -> Table:
    """Whether an income is above $50,000."""
    train, test = (
        [[*row[:-1], str(int(row[-1].startswith(">")))] for row in cells(SOURCES / f"adult/adult.{part}", ", ")]
        for part in ("data", "test")
    )
    columns = [
        "age",
        "work",
        "weight",
        "education",
        "years",
        "marital",
        "job",
        "relation",
        "race",
        "sex",
        "gain",
        "loss",
        "hours",
        "country",
    ]
    return Table(columns, train, test, numbers=("age", "weight", "years", "gain", "loss", "hours"))


def frappe() -> Table:
    """Whether an app was used in a context."""
    train, test = (
        [["v" + cell[:-2] for cell in row[1:11]] + [str(int(row[0] == "1"))] for row in cells(file, " ")]
        for file in (SOURCES / f"frappe/frappe.{part}.libfm" for part in ("validation", "test"))
    )
    return Table(
        ["user", "item", "daytime", "weekday", "weekend", "place", "cost", "weather", "country", "city"], train, test
    )


def generated(count: int = 10_000_000) -> Table:
    """No public table here is large. Each id has an effect, and a user's taste meets an item's in four dimensions."""
    random = np.random.default_rng(0)
    sizes = {"user": 4_000_000, "item": 400_000, "place": 1000, "hour": 24}
    ids = [(size ** random.random(count) ** 0.6).astype(int) for size in sizes.values()]
    effects = sum(random.normal(0, 0.5, size)[own] for size, own in zip(sizes.values(), ids, strict=True))
    users, items = (random.normal(0, 0.7, (size, 4))[own] for size, own in zip(sizes.values(), ids[:2], strict=False))
    labels = random.logistic(size=count) < effects + (users * items).sum(1) - 1
    names = [f"v{number}" for number in range(sizes["user"])]
    cells = [[names[number] for number in own.tolist()] for own in ids] + [np.where(labels, "1", "0").tolist()]
    return Table(list(sizes), *split(list(map(list, zip(*cells, strict=True))), by_time=False))


TABLES: dict[str, Callable[[], Table]] = {
    "movietweetings": lambda: movietweetings(by_time=False),
    "movietweetings_by_time": lambda: movietweetings(by_time=True),
    "movielens": movielens,
    "adult": adult,
    "frappe": frappe,
    "generated": generated,
}

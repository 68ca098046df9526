"""Measures `scoria jobs`: what a job costs, how good the shards are beside PyTorch's algorithm, and how fast they come.

./x exec python bench/jobs_speed.py
"""

import json
import math
import os
import random
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

SCORIA = Path(__file__).resolve().parents[1] / "build/scoria"
SHARDS = 6
SEEDS = 30


@dataclass(frozen=True)
class Job:
    name: str
    seconds: float
    serial: bool


@dataclass
class Shard:
    jobs: list[Job] = field(default_factory=list)

    def seconds(self, lanes: int) -> float:
        """Serial jobs run alone. The others go to the first free lane, longest first."""
        ends = [0.0] * lanes
        for seconds in sorted((job.seconds for job in self.jobs if not job.serial), reverse=True):
            ends[ends.index(min(ends))] += seconds
        return sum(job.seconds for job in self.jobs if job.serial) + max(ends)


def heavy_tailed(count: int, seed: int) -> list[Job]:
    numbers = random.Random(seed)
    return [Job(f"test_{i}", 5 * numbers.paretovariate(1.5), numbers.random() < 0.1) for i in range(count)]


def pytorch_shards(jobs: list[Job], lanes: int) -> list[Shard]:
    """PyTorch's rule for whole files: serial ones go to as few shards as they need, and the rest to the cheapest."""
    jobs = sorted(jobs, key=lambda job: -job.seconds)
    serial = sum(job.seconds for job in jobs if job.serial)
    total = serial + sum(job.seconds for job in jobs if not job.serial) / lanes
    shards = [Shard() for _ in range(SHARDS)]
    takers = shards[: max(1, math.ceil(SHARDS * serial / total))]
    remainder = serial % (total / SHARDS)
    last_share = remainder if remainder > 0.01 else total / SHARDS
    last = takers[-1]
    for job in (job for job in jobs if job.serial):
        if len(takers) > 1 and takers[-1] is last and last.seconds(lanes) > last_share:
            takers = takers[:-1]
        min(takers, key=lambda shard: shard.seconds(lanes)).jobs.append(job)
    for job in (job for job in jobs if not job.serial):
        min(shards, key=lambda shard: shard.seconds(lanes)).jobs.append(job)
    return shards


def timed(command: list[str | Path], folder: Path, stdin: str = "") -> tuple[float, str]:
    environment = os.environ | {"SCORIA_HOME": str(folder / "home"), "SCORIA_LOCK_DIR": str(folder / "locks")}
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, input=stdin, capture_output=True, text=True, check=True)
    return time.perf_counter() - start, done.stdout


def write_jobs(jobs: list[Job], folder: Path) -> None:
    entries = (
        f'[[job]]\nname = "{job.name}"\ncommand = ["true"]\nserial = {str(job.serial).lower()}\n' for job in jobs
    )
    (folder / "jobs.toml").write_text("".join(entries))
    (folder / "times.json").write_text(json.dumps({"default": {"default": {job.name: job.seconds for job in jobs}}}))


def scoria_shards(jobs: list[Job], lanes: int, folder: Path) -> tuple[float, list[Shard]]:
    write_jobs(jobs, folder)
    flags = ["--times", "times.json", "--num-shards", str(SHARDS), "--slots", str(lanes), "--json"]
    seconds, output = timed([SCORIA, "jobs", "shard", "jobs.toml", *flags], folder)
    by_name = {job.name: job for job in jobs}
    return seconds, [Shard([by_name[name] for name in shard["jobs"]]) for shard in json.loads(output)["shards"]]


def compare_shards(folder: Path) -> None:
    print(f"Last of {SHARDS} shards over the lower bound, mean and worst of {SEEDS} seeds")
    for count, lanes in [(600, 1), (600, 2), (600, 8), (100, 2)]:
        excess: dict[str, list[float]] = {"Scoria": [], "PyTorch": [], "PyTorch planning for 2 lanes": []}
        for seed in range(SEEDS):
            jobs = heavy_tailed(count, seed)
            work = sum(job.seconds / (1 if job.serial else lanes) for job in jobs)
            bound = max(work / SHARDS, *(job.seconds for job in jobs))
            plans = [scoria_shards(jobs, lanes, folder)[1], pytorch_shards(jobs, lanes), pytorch_shards(jobs, 2)]
            for values, shards in zip(excess.values(), plans, strict=True):
                values.append(max(shard.seconds(lanes) for shard in shards) / bound - 1)
        figures = (f"{name} {statistics.mean(values):.2%}, {max(values):.2%}" for name, values in excess.items())
        print(f"  {count} jobs on {lanes} lanes: {'; '.join(figures)}")


def measure_overhead(folder: Path) -> None:
    count = 1000
    write_jobs([Job(f"test_{i}", 0, False) for i in range(count)], folder)
    for slots in ["1", "8"]:
        ours: list[str | Path] = [SCORIA, "jobs", "run", "jobs.toml", "--device", "cpu", "--slots", slots]
        runs = [
            (timed(ours, folder)[0], timed(["xargs", "-n1", "-P", slots, "true"], folder, "x\n" * count)[0])
            for _ in range(5)
        ]
        scoria, xargs = (1000 * statistics.median(seconds) / count for seconds in zip(*runs, strict=True))
        print(f"{count:,} jobs on {slots} slots: {scoria:.2f} ms a job; xargs {xargs:.2f} ms ({scoria / xargs:.1f}x)")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        measure_overhead(folder)
        many = heavy_tailed(100_000, 0)
        seconds = statistics.median(scoria_shards(many, 8, folder)[0] for _ in range(5))
        print(f"100,000 jobs are sharded in {seconds:.2f} s")
        compare_shards(folder)


if __name__ == "__main__":
    main()

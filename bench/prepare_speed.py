"""`prepare` on the books against rustbpe plus tiktoken, and on ten times the text."""

import json
import os
import sys
import tempfile
import time
from statistics import median

from peers import BOOKS, PATTERN, book_texts, measure, scoria


def run_peer() -> None:
    """Trains and encodes on all cores, and writes nothing."""
    import rustbpe
    import tiktoken

    start = time.perf_counter()
    shards = sorted(BOOKS.glob("*.parquet"))
    trainer = rustbpe.Tokenizer()
    texts = (text[:10000] for group in book_texts(shards[:-1]) for text in group)
    trainer.train_from_iterator(texts, 8188, pattern=PATTERN)
    ranks = {bytes(token): rank for token, rank in trainer.get_mergeable_ranks()}
    encoding = tiktoken.Encoding("books", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens={})
    threads = len(os.sched_getaffinity(0))
    batches = (encoding.encode_ordinary_batch(group, num_threads=threads) for group in book_texts(shards))
    tokens = sum(len(ids) + 1 for batch in batches for ids in batch)
    print(json.dumps({"seconds": time.perf_counter() - start, "tokens": tokens}))


def main() -> None:
    with tempfile.TemporaryDirectory() as out:
        pairs = [
            (scoria("prepare", BOOKS, "--out", out), measure([sys.executable, __file__, "peer"])) for _ in range(3)
        ]
        tenfold = scoria("prepare", *[BOOKS] * 10, "--out", out)
    assert all(a.result["tokens"] == b.result["tokens"] for a, b in pairs)
    ours, theirs = median(a.seconds for a, _ in pairs), median(b.result["seconds"] for _, b in pairs)
    ratio = median(b.result["seconds"] / a.seconds for a, b in pairs)
    print(
        f"Scoria {ours:.1f} s, {pairs[0][0].peak_rss_mb:.0f} MB; rustbpe and tiktoken {theirs:.1f} s; ratio {ratio:.1f}"
    )
    growth = tenfold.result["bytes"] / pairs[0][0].result["bytes"]
    print(f"{growth:.1f} times the text: {tenfold.seconds / ours:.1f} times as long, {tenfold.peak_rss_mb:.0f} MB")


if __name__ == "__main__":
    run_peer() if sys.argv[1:] == ["peer"] else main()

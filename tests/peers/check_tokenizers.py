"""Checks merges against rustbpe, and ids against tiktoken and tokenizers. Arguments are more tokenizer.json files."""

import base64
import json
import random
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench"))

import rustbpe
import tiktoken
import tiktoken_ext.openai_public as openai
import tokenizers
from peers import BOOKS, PATTERN, SHARED, Corpus, book_texts, scoria
from tokenizers import AddedToken, Regex, normalizers, pre_tokenizers

SENTENCES = [
    "Größere Flüsse führen Hochwasser; l'été s'achève. ÉTÉ İstanbul ΟΔΟΣ ǅ ﬁn ½ ²",
    "Вчера шёл снег. Χιόνιζε χθες. אתמול ירד שלג. أمس تساقط الثلج ٣٤٥",
    "昨日は雪が降った。昨天下雪了。어제 눈이 왔다. เมื่อวานหิมะตก कल बर्फ़ गिरी १२३",
    "🙂👩‍👩‍👧 e\u0301 \u00a0\u2003\u180e\u200b\u3000\u0085\u2028 \x1c\x0b",
    "I'LL don't we'Ve 1234567 3.14\r\n\r\n\t  x  \n <|endoftext|> <mask> a<s>b Cat cats _cat  ",
]


def hard_text():
    chance = random.Random(0)
    letters = "".join(SENTENCES) + "   \n\n''"
    return "\n".join(SENTENCES) + "".join(chance.choices(letters, k=60000))


def read_ranks(text):
    return {base64.b64decode(token): int(rank) for token, rank in map(str.split, text.splitlines())}


def report(name, same):
    print(f"{name}: {'equal' if same else 'DIFFERENT'}", flush=True)
    return same


def check_training(name, source, training_texts, folder):
    scoria("prepare", *source, "--out", folder)
    corpus = Corpus(folder)
    peer = rustbpe.Tokenizer()
    peer.train_from_iterator((text[:10000] for text in training_texts), 8188, pattern=PATTERN)
    ranks = {bytes(token): rank for token, rank in peer.get_mergeable_ranks()}
    yield report(f"{name}, {len(ranks) - 256} merges against rustbpe", ranks == read_ranks(corpus.tokenizer["text"]))
    encoding = tiktoken.Encoding(name, pat_str=PATTERN, mergeable_ranks=ranks, special_tokens={})
    ours = (document[1:] for chunk in corpus.chunks(0) for document in chunk)
    same = all(ids == encoding.encode_ordinary(text) for ids, text in zip(ours, training_texts, strict=True))
    yield report(f"{name}, ids of {len(training_texts)} documents against tiktoken", same)


def made_tokenizers(text):
    def byte_level(**options):
        return pre_tokenizers.ByteLevel(**{"add_prefix_space": False, "use_regex": False} | options)

    def after(*steps):
        return pre_tokenizers.Sequence([*steps, byte_level()])

    fold = [normalizers.NFKD(), normalizers.StripAccents(), normalizers.Lowercase(), normalizers.Strip()]
    settings = {
        "NFC and a prefix space": (normalizers.NFC(), byte_level(add_prefix_space=True, use_regex=True)),
        "folding": (normalizers.Sequence(fold), after(pre_tokenizers.Split(Regex(PATTERN), "isolated"))),
        "NFKC, digits and punctuation": (
            normalizers.NFKC(),
            after(pre_tokenizers.Digits(), pre_tokenizers.Punctuation()),
        ),
    }
    edits = normalizers.Sequence([normalizers.Replace(Regex(" {2,}"), " "), normalizers.Prepend("_")])
    for behavior in ("removed", "merged_with_previous", "merged_with_next", "contiguous"):
        settings[behavior] = (edits, after(pre_tokenizers.Split(Regex(r"\s"), behavior)))
        settings[f"{behavior}, inverted"] = (
            None,
            after(pre_tokenizers.Split(Regex(r"\p{L}{1,4}"), behavior, invert=True)),
        )
    for name, (normalizer, pre_tokenizer) in settings.items():
        peer = tokenizers.Tokenizer(tokenizers.models.BPE())
        peer.normalizer, peer.pre_tokenizer = normalizer, pre_tokenizer
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = tokenizers.trainers.BpeTrainer(vocab_size=1500, initial_alphabet=alphabet, show_progress=False)
        peer.train_from_iterator(text.splitlines(), trainer)
        peer.add_special_tokens(["<s>", AddedToken("<mask>", lstrip=True, rstrip=True)])
        peer.add_tokens([AddedToken("Cat", single_word=True, normalized=True)])
        yield name, peer


def checks(folder):
    hard = hard_text()
    books = [text for group in book_texts(sorted(BOOKS.glob("shard_0000*.parquet"))) for text in group]
    yield from check_training("books", [BOOKS], books, folder)
    mixed = [hard[start : start + 500] for start in range(0, len(hard), 500)] + [hard]
    (folder / "mixed.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in mixed))
    book = SHARED / "data/text/sherlock_holmes.txt"
    yield from check_training("many scripts", [folder / "mixed.jsonl", "--val", book], mixed, folder)

    text = book.read_text()[:100000] + hard
    (folder / "text").write_bytes(text.encode())

    def ours(file):
        return scoria("tokenize", folder / "text", "--tokenizer", file).result["ids"]

    for name in ("r50k_base", "cl100k_base"):
        file = SHARED / f"data/tokenizers/{name}.tiktoken"
        openai.load_tiktoken_bpe = lambda *_, file=file, **__: read_ranks(file.read_text())
        peer = tiktoken.Encoding(**getattr(openai, name)())
        yield report(f"{name} against tiktoken", ours(file) == peer.encode_ordinary(text))
    given = [(file, tokenizers.Tokenizer.from_file(file)) for file in sys.argv[1:]]
    for name, peer in [*made_tokenizers(text), *given]:
        peer.no_truncation()
        peer.save(str(folder / "tokenizer.json"))
        same = ours(folder / "tokenizer.json") == peer.encode(text, add_special_tokens=False).ids
        yield report(f"{name} against tokenizers", same)

    tiny = ["--steps", 1, "--set", "depth=1", "--seq-len", 16, "--eval-tokens", 16]
    scoria("train", "--data", folder, "--out", folder / "run", *tiny)
    scoria("export", folder / "run")
    exported = tokenizers.Tokenizer.from_file(str(folder / "run/export/tokenizer.json"))
    same = scoria("tokenize", folder / "text", "--data", folder).result["ids"] == exported.encode(text).ids
    yield report("an exported tokenizer in tokenizers", same)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        results = list(checks(Path(scratch)))
    sys.exit(0 if all(results) else 1)

"""Trains a tiny model with Llama 2's settings, and stores it in tests/data/sentencepiece with the library's own ids."""

import io
import json
from pathlib import Path

import sentencepiece

FOLDER = Path(__file__).resolve().parents[1] / "data/sentencepiece"
TRAINING = ["the lava left the vent  in 1783, and then the ash fell", "   a café by the crater sells tea and pumice"]
TEXTS = [*TRAINING, "", " ", "  then\nthe\tend ", "naïve 火山 🌋", "thethe aaa 2024"]


def main():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TRAINING * 4),
        model_writer=model,
        model_type="bpe",
        vocab_size=330,
        byte_fallback=True,
        split_digits=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / "tokenizer.model").write_bytes(model.getvalue())
    (FOLDER / "ids.json").write_text(json.dumps({text: processor.encode(text) for text in TEXTS}) + "\n")


if __name__ == "__main__":
    main()

"""Checks job files against transformers and TensorBoard: `published` with a real model, `training` with tiny ones."""

import argparse
import json
import math
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench"))

import torch
import transformers
from huggingface_hub import snapshot_download
from peers import BOOKS, ROOT, SHARED, Corpus, scoria
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing

JOB = ROOT / "suites/debug.job.toml"
FP32 = ["--precision", "fp32", "--device", "cpu"]
PROMPT = "The lighthouse keeper climbed the stairs, lit the lamp, and wrote in his book that"


def check(what, error, limit):
    print(f"{what}: {error:.2g} (limit {limit:g})", flush=True)
    if not error <= limit:
        sys.exit(f"FAILED: {what}")


def load(folder):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def check_logits(what, folder, work, sampled=None):
    flags = ["--prompt", PROMPT, "--tokens", 24, "--temperature", 0, "--save-logits", work / "logits"]
    drawn = scoria("sample", sampled or folder, *flags, *FP32).result
    ids = drawn["prompt_ids"] + drawn["ids"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert tokenizer.encode(PROMPT) == drawn["prompt_ids"]
    with torch.no_grad():
        expected = load(folder)(torch.tensor([ids[:-1]])).logits[0, len(drawn["prompt_ids"]) - 1 :]
    print(f"  {drawn['text']!r}")
    check(f"{what}, largest logit error", (load_file(work / "logits")["logits"] - expected).abs().max().item(), 1e-3)


def check_chat(original, exported):
    """The export must frame a turn, answer it and stop as the original does, and so must `sample`."""
    answers = []
    for folder in (original, exported):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        turn = [{"role": "user", "content": "What is the capital of France?"}]
        prompt = tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)
        inputs = tokenizer([prompt], return_tensors="pt", padding=True)
        answers.append(load(folder).generate(**inputs, max_new_tokens=40, do_sample=False)[0].tolist())
    drawn = scoria("sample", exported, "--prompt", prompt, "--tokens", 40, "--temperature", 0, *FP32).result
    print(f"  {drawn['completion']!r}")
    assert answers[0] == answers[1] == drawn["prompt_ids"] + drawn["ids"]


def published(args, work):
    folder = Path(snapshot_download(args.model, allow_patterns=["*.json", "*.jinja", "*.safetensors"]))
    check_logits(args.model, folder, work)
    scoria("export", folder, "--out", work / "export")
    check_chat(folder, work / "export")
    flags = ["--model.flavor", folder, "--checkpoint.initial_load_in_hf", "--checkpoint.enable"]
    flags += ["--checkpoint.last_save_model_only", "--checkpoint.last_save_in_hf", "--optimizer.lr", 1e-4]
    flags += ["--training.seq_len", 128, "--training.local_batch_size", 1, "--training.steps", 6]
    losses = scoria("train", JOB, *flags, "--ngpu", 2, "--out", work, *FP32).result["losses"]
    print("  fine-tuned on two ranks:", " ".join(f"{loss:.3f}" for loss in losses))
    tuned = work / "checkpoint/step-6"
    assert not torch.equal(load(tuned).model.norm.weight, load(folder).model.norm.weight)
    check_logits("after fine-tuning", tuned, work)


def rows_of(corpus, eos, length):
    stream = []
    for chunk in Corpus(corpus).endless_chunks(0):
        for document in chunk:
            stream += [*document, eos]
            while len(stream) > length:
                yield stream[: length + 1]
                stream = stream[length + 1 :]


def lr_factor(step):
    """Two steps of warm-up, one flat, and eight of cosine decay to a tenth."""
    return min(step / 2, 1) if step <= 3 else 0.1 + 0.9 * (1 + math.cos(math.pi * (step - 3) / 8)) / 2


def train_with_torch(model, rows, bos, masks_documents):
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), eps=1e-8, weight_decay=0.1)
    losses, norms, gradients = [], [], None
    for step in range(1, 11):
        batch = torch.tensor([next(rows) for _ in range(8)])
        tokens, mask = batch[:, :-1], None
        if masks_documents:
            documents = (tokens == bos).cumsum(1)
            mask = (documents[:, :, None] == documents[:, None, :]).tril()[:, None]
        logits = model(tokens, attention_mask=mask).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        gradients = gradients or {name: p.grad.clone() for name, p in model.named_parameters()}
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5).item())
        optimizer.param_groups[0]["lr"] = 3e-3 * lr_factor(step)
        optimizer.step()
    return losses, norms, gradients


def worst(ours, theirs):
    return max(abs(a / b - 1) for a, b in zip(ours, theirs, strict=True))


def training(_args, work):
    corpus = work / "corpus"
    tokenizer = Tokenizer.from_file(str(SHARED / "data/torchtitan/tokenizer-2025-10/tokenizer.json"))
    tokenizer.add_special_tokens(["<|begin_of_text|>", "<|end_of_text|>"])
    tokenizer.post_processor = TemplateProcessing("<|begin_of_text|> $A", None, [("<|begin_of_text|>", 2002)])
    tokenizer.save(str(work / "tokenizer.json"))
    scoria("prepare", sorted(BOOKS.glob("*.parquet"))[0], "--tokenizer", work / "tokenizer.json", "--out", corpus)
    for name, flavor in [("llama3", "debugmodel"), ("llama3", "debugmodel_flex_attn"), ("qwen3", "debugmodel")]:
        out, what = work / name / flavor, f"{name} {flavor}"
        flags = ["--model.name", name, "--model.flavor", flavor, "--model.hf_assets_path", work, "--out", out]
        flags += ["--model.n_layers", 2, "--model.n_heads", 4, "--model.n_kv_heads", 2, "--model.hidden_dim", 128]
        flags += ["--data", corpus, "--training.seq_len", 256, "--training.max_norm", 0.5, "--optimizer.lr", 3e-3]
        flags += ["--lr_scheduler.decay_type", "cosine", "--lr_scheduler.min_lr_factor", 0.1, "--checkpoint.enable"]
        scoria("train", JOB, *flags, "--checkpoint.create_seed_checkpoint", *FP32)
        scoria("export", out, "--out", out / "seed")
        flags += ["--metrics.enable_tensorboard", "--save-gradients", out / "gradients"]
        ours = scoria("train", JOB, *flags, *FP32).result
        config = json.loads((out / "seed/config.json").read_text())
        rows = rows_of(corpus, config["eos_token_id"], 256)
        losses, norms, gradients = train_with_torch(load(out / "seed"), rows, config["bos_token_id"], "flex" in flavor)
        print(f"  loss {losses[0]:.3f} to {losses[-1]:.3f}")
        check(f"{what}, losses", worst(ours["losses"], losses), 1e-4)
        check(f"{what}, gradient norms", worst(ours["grad_norms"], norms), 1e-4)
        saved = load_file(out / "gradients/gradients.safetensors")
        check(f"{what}, gradients", max(((saved[k] - g).norm() / g.norm()).item() for k, g in gradients.items()), 1e-4)
        scoria("export", out, "--out", out / "last")
        check_logits(what, out / "last", work, sampled=out)
        events = EventAccumulator(str(next((out / "tb").iterdir()))).Reload()
        logged = events.Scalars("loss_metrics/global_avg_loss")
        assert [event.step for event in logged] == list(range(1, 11))
        check(f"{what}, losses in TensorBoard", worst([event.value for event in logged], ours["losses"]), 1e-7)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["published", "training"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as work:
        {"published": published, "training": training}[args.check](args, Path(work))


if __name__ == "__main__":
    main()

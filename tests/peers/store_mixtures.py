"""Stores a tiny model of each family of experts beside the job tests, with what transformers computes from it.

With the program's path as an argument, it stores nothing, and checks that transformers loads Scoria's exports.
"""

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file
from store_llama import FOLDER as LLAMA
from store_llama import LENGTH, PROMPT, ROWS, STEPS, adamw
from torch.nn.functional import cross_entropy, one_hot
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from transformers.models.deepseek_v3 import modeling_deepseek_v3

FOLDER = LLAMA.parent / "mixtures"
BOS, EOS, BALANCE, RATE = 1, 2, 0.05, 0.02
COMMON = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.3}
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 32}
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
CONFIGS = {
    "qwen3_moe": lambda **common: transformers.Qwen3MoeConfig(
        **common | GROUPED | {"num_hidden_layers": 3},
        intermediate_size=24,
        moe_intermediate_size=8,
        num_experts=8,
        num_experts_per_tok=3,
        norm_topk_prob=True,
        mlp_only_layers=[1],
    ),
    "deepseek_v3": lambda **common: transformers.DeepseekV3Config(
        **common,
        num_key_value_heads=4,
        intermediate_size=24,
        moe_intermediate_size=8,
        n_routed_experts=12,
        n_shared_experts=2,
        num_experts_per_tok=3,
        n_group=4,
        topk_group=2,
        first_k_dense_replace=1,
        q_lora_rank=12,
        kv_lora_rank=10,
        qk_nope_head_dim=8,
        qk_rope_head_dim=4,
        v_head_dim=6,
        max_position_embeddings=128,
        rope_parameters=YARN | {"mscale": 1.0, "mscale_all_dim": 0.7},
    ),
    "gpt_oss": lambda **common: transformers.GptOssConfig(
        **common | GROUPED,
        intermediate_size=8,
        num_local_experts=8,
        num_experts_per_tok=2,
        sliding_window=5,
        swiglu_limit=1.5,
        max_position_embeddings=128,
        rope_parameters=YARN | {"truncate": False},
    ),
    "llama4": lambda **common: transformers.Llama4TextConfig(
        **common | GROUPED | {"num_hidden_layers": 3},
        intermediate_size=8,
        intermediate_size_mlp=24,
        num_local_experts=4,
        moe_layers=[0, 2],
        no_rope_layers=[1, 0, 1],
        attention_chunk_size=7,
        floor_scale=6,
        rope_parameters=YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 1.0},
    ),
}


def shaken(module):
    """Norms that are not 1 and biases that are not 0, so that each bears on the loss."""
    for name, tensor in module.state_dict().items():
        if "norm" in name:
            tensor.uniform_(0.5, 1.5)
        else:
            tensor.normal_(0, 0.1 if "correction" in name else 0.3)
    return module


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )


def stacked(named):
    """transformers holds some families' gate and up matrices as one tensor, where their files have two."""
    tensors = {}
    for name, tensor in named:
        if name.endswith("mlp.experts.gate_up_proj") and name + "_bias" not in dict(named):
            for part, half in zip(("gate", "up"), tensor.chunk(2, 1), strict=True):
                tensors[name.replace("gate_up", part) + ".weight"] = half.contiguous()
        else:
            is_split = name.endswith("mlp.experts.down_proj") and name + "_bias" not in dict(named)
            tensors[name + ".weight" * is_split] = tensor.clone()
    return tensors


def train(module, loss_of, stream, after_step=lambda: None):
    """`loss_of` gives the reported loss and the trained one."""
    optimizer, losses, norms, gradients = adamw(module.parameters()), [], [], None
    for batch in torch.tensor(stream[: STEPS * ROWS * (LENGTH + 1)]).view(STEPS, ROWS, -1):
        loss, objective = loss_of(batch[:, :-1], batch[:, 1:])
        module.zero_grad()
        objective.backward()
        gradients = gradients or stacked([(name, p.grad) for name, p in module.named_parameters()])
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0).item())
        optimizer.step()
        after_step()
    return {"losses": losses, "grad_norms": norms}, gradients


def plain_loss(model):
    return lambda tokens, targets: 2 * [cross_entropy(model(tokens).logits.flatten(0, 1), targets.flatten())]


def loss_by_documents(model):
    """Each document runs by itself, from position 0, and its last token predicts EOS."""

    def loss_of(tokens, targets):
        logits = []
        for row in tokens:
            cuts = sorted({0, len(row), *(row == BOS).nonzero().flatten().tolist()})
            logits += [model(row[None, start:end]).logits[0] for start, end in itertools.pairwise(cuts)]
        return 2 * [cross_entropy(torch.cat(logits), targets.masked_fill(targets == BOS, EOS).flatten())]

    return loss_of


def watch_routers(module):
    """A list that each call of a router adds itself to, with its logits and its choices."""
    calls = []
    for name, router in module.named_modules():
        if name.endswith("mlp.gate"):
            router.register_forward_hook(lambda own, _, results: calls.append((own, results[0], results[2])))
    return calls


def unevenness(scores, chosen, rows):
    shares = (scores / scores.sum(-1, keepdim=True)).view(rows, -1, scores.size(-1)).mean(1)
    counts = one_hot(chosen.view(rows, -1), scores.size(-1)).sum(1)
    return (shares * counts * scores.size(-1) / counts.sum(-1, keepdim=True)).sum(-1).mean()


def with_balance_loss(model, stream):
    calls = watch_routers(model)

    def loss_of(tokens, targets):
        calls.clear()
        loss = plain_loss(model)(tokens, targets)[0]
        return loss, loss + BALANCE * sum(unevenness(logits.softmax(-1), chosen, 1) for _, logits, chosen in calls)

    return train(model, loss_of, stream)[0]


class FurtherToken(modeling_deepseek_v3.DeepseekV3DecoderLayer):
    """transformers leaves this block out, but has its parts."""

    def __init__(self, config):
        super().__init__(config, config.num_hidden_layers)
        width, norm = config.hidden_size, modeling_deepseek_v3.DeepseekV3RMSNorm
        self.enorm, self.hnorm, self.shared_head = norm(width), norm(width), torch.nn.ModuleDict({"norm": norm(width)})
        self.eh_proj = torch.nn.Linear(2 * width, width, bias=False)

    def loss(self, model, hidden, tokens, targets):
        following = torch.nn.functional.pad(tokens[:, 1:], (0, 1))
        hidden = torch.nn.functional.pad(hidden[:, :-1], (0, 0, 0, 1))
        x = self.eh_proj(torch.cat([self.enorm(model.model.embed_tokens(following)), self.hnorm(hidden)], -1))
        mask = torch.full((LENGTH, LENGTH), -torch.inf).triu(1)[None, None]
        x = self(x, attention_mask=mask, position_embeddings=model.model.rotary_emb(x, torch.arange(LENGTH)[None]))
        logits = model.lm_head(self.shared_head["norm"](x))[:, :-1]
        return cross_entropy(logits.flatten(0, 1), targets[:, 1:].flatten(), reduction="sum") / targets.numel()


def with_all_of_deepseek(model, folder, stream):
    """Both ways of balancing, and one further token, whose weights join the model's file."""
    further = shaken(FurtherToken(model.config))
    tensors = load_file(folder / "model.safetensors")
    for name, tensor in stacked(list(further.state_dict().items())).items():
        names = [name.replace("experts.", f"experts.{i}.") for i in range(len(tensor))] if tensor.dim() == 3 else [name]
        for own, part in zip(names, tensor if tensor.dim() == 3 else [tensor], strict=True):
            tensors[f"model.layers.{model.config.num_hidden_layers}.{own}"] = part.clone()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    both = torch.nn.ModuleList([model, further])
    calls, hidden, loads = watch_routers(both), [], []
    model.model.norm.register_forward_pre_hook(lambda _, inputs: hidden.append(inputs[0]))

    def loss_of(tokens, targets):
        calls.clear()
        loss = plain_loss(model)(tokens, targets)[0]
        objective = loss + 0.3 * further.loss(model, hidden.pop(), tokens, targets)
        return loss, objective + BALANCE * sum(unevenness(logits.sigmoid(), ids, ROWS) for _, logits, ids in calls)

    def move_biases():
        for router, logits, chosen in calls:
            counts = chosen.flatten().bincount(minlength=logits.size(-1)).float()
            step = RATE * (counts.mean() - counts).sign()
            router.e_score_correction_bias += step - step.mean()
            if router is calls[0][0]:
                loads.append([(counts.max() / counts.mean()).item(), (counts.min() / counts.mean()).item()])

    curves = train(both, loss_of, stream, move_biases)[0]
    return curves | {"loads": loads, "bias": calls[0][0].e_score_correction_bias.tolist()}


def store(family, tokenizer, texts):
    folder = FOLDER / family
    config = CONFIGS[family](**COMMON, vocab_size=len(tokenizer), bos_token_id=BOS, eos_token_id=EOS)
    shaken(transformers.AutoModelForCausalLM.from_config(config)).save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    stream = [token for text in texts for token in [BOS, *text, EOS]]
    model = load(folder)
    # One token after each of these prompts, which reach past a window and a chunk.
    prompts = [PROMPT, "the tide turns by grey stones"]
    logits = [model(torch.tensor([tokenizer(prompt)["input_ids"]])).logits[0, -1].tolist() for prompt in prompts]
    curves, gradients = train(model, plain_loss(model), stream)
    save_file(gradients, FOLDER / f"{family}.gradients.safetensors")
    expected = curves | {"logits": dict(zip(prompts, logits, strict=True))}
    model = load(folder)
    expected["documents"] = train(model, loss_by_documents(model), [t for text in texts for t in [BOS, *text]])[0]
    if family == "qwen3_moe":
        expected["balanced"] = with_balance_loss(load(folder), stream)
    if family == "deepseek_v3":
        expected["balanced"] = with_all_of_deepseek(load(folder), folder, stream)
    return expected


def store_quantized():
    """Published codes, with the weights that transformers makes of them."""
    rows, columns = 4, 8
    fp8 = {
        f"model.layers.0.{name}.weight": torch.randn(12, 16).to(torch.float8_e4m3fn)
        for name in ("self_attn.q_proj", "mlp.experts.0.up_proj", "mlp.experts.1.up_proj")
    }
    coded, plain = dict(fp8), {}
    for name, weight in fp8.items():
        scales = coded[f"{name}_scale_inv"] = torch.rand(12 // rows, 16 // columns)
        plain[name] = Fp8Dequantize(None)._dequantize_one(weight, scales)
    name = "model.layers.0.mlp.experts.gate_up_proj"
    blocks = coded[f"{name}_blocks"] = torch.randint(256, (2, 3, 2, 16), dtype=torch.uint8)
    scales = coded[f"{name}_scales"] = torch.randint(120, 135, (2, 3, 2), dtype=torch.uint8)
    plain[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    save_file(coded, FOLDER / "quantized.safetensors")
    save_file(plain, FOLDER / "widened.safetensors")


def check_export(program, work, name, *words):
    def run(*arguments):
        done = subprocess.run([program, *arguments, "--json"], cwd=work, check=True, stdout=subprocess.PIPE)
        return json.loads(done.stdout)

    sizes = "--training.seq_len 24 --training.local_batch_size 2 --training.steps 3 --checkpoint.enable"
    job = Path(__file__).resolve().parents[2] / "suites/debug.job.toml"
    run("train", job, *sizes.split(), *words, "--data", LLAMA / "text.jsonl", "--out", name, "--precision", "fp32")
    run("export", name, "--out", f"{name}-model")
    sample = ["--prompt", "the tide turns by grey stones", "--tokens", "1", "--precision", "fp32"]
    ids = run("sample", name, *sample, "--save-logits", f"{name}.logits")["prompt_ids"]
    model, report = transformers.AutoModelForCausalLM.from_pretrained(work / f"{name}-model", output_loading_info=True)
    assert not report["missing_keys"], report
    error = (model(torch.tensor([ids])).logits[0, -1] - load_file(work / f"{name}.logits")["logits"]).abs().max()
    print(f"{name}: the logits of its export differ by {error:.1e} in transformers")
    assert error < 1e-4


def check_exports(program):
    tokenizer = ["--model.hf_assets_path", LLAMA / "model"]
    with tempfile.TemporaryDirectory() as work:
        for family in CONFIGS:
            start = ["--model.flavor", FOLDER / family, "--checkpoint.initial_load_in_hf"]
            check_export(program, Path(work), family, *start, *tokenizer)
        for name, flavor, more in [
            ("qwen3", "debugmodel_moe", "--model.moe_hidden_dim 32"),
            ("deepseek_v3", "debugmodel", "--model.num_mtp_layers 1"),
            ("gpt_oss", "debugmodel", "--model.moe_hidden_dim 32 --model.attention_span 5"),
            ("llama4", "debugmodel", ""),
            ("llama4", "debugmodel_irope", "--model.attention_span 5"),
        ]:
            words = ["--model.name", name, "--model.flavor", flavor, "--model.n_layers", "2", *more.split()]
            check_export(program, Path(work), f"{name}-{flavor}", *words, *tokenizer)


def main():
    if len(sys.argv) > 1:
        return check_exports(Path(sys.argv[1]).resolve())
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(LLAMA / "model")
    lines = (LLAMA / "text.jsonl").read_text().splitlines()
    texts = [tokenizer(json.loads(line)["text"])["input_ids"] for line in lines]
    expected = {family: store(family, tokenizer, texts) for family in CONFIGS}
    store_quantized()
    return (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()

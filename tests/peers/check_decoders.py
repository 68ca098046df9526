"""Checks generate, finetune, llava and rlhf against transformers and peft: full-size shapes, and tiny outputs."""

import re

import peft
import torch
import transformers
from workloads import check_close, check_shapes, describe, evaluate, randomized, sizes_of

LLAMA_31 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
ADAPTED = ["q_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
# From the names in memory to those of published checkpoints.
NAMES = {
    r"base_model\.model\.|\.base_layer|\.default": "",
    r"^model\.language_model": "language_model.model",
    r"^model\.(vision_tower|multi_modal_projector)(\.vision_model)?": r"\1",
}


def weights_of(model, renamed=()):
    weights = {}
    for name, x in model.named_parameters():
        for pattern, replacement in [*NAMES.items(), *renamed]:
            name = re.sub(pattern, replacement, name)
        weights[name] = x
    return weights


def llama_config(s, **more):
    sizes = {"vocab_size": s.vocab, "hidden_size": s.dim, "intermediate_size": s.hidden_dim, "rms_norm_eps": 1e-5}
    heads = {"num_attention_heads": s.heads, "num_key_value_heads": getattr(s, "kv_heads", s.heads)}
    return transformers.LlamaConfig(num_hidden_layers=s.layers, **sizes, **heads, **more)


def generate(s):
    model = transformers.LlamaForCausalLM(llama_config(s))
    return model, lambda: weights_of(model)


def finetune(s):
    rope = LLAMA_31 | {"original_max_position_embeddings": 8192}
    model = transformers.LlamaForCausalLM(llama_config(s, rope_parameters=rope, max_position_embeddings=131072))
    if s.rank > 0:
        model = peft.get_peft_model(model, peft.LoraConfig(r=s.rank, lora_alpha=2 * s.rank, target_modules=ADAPTED))
    return model.requires_grad_(), lambda: weights_of(model)


def llava(s):
    vision = transformers.CLIPVisionConfig(
        hidden_size=s.vision_dim,
        intermediate_size=4 * s.vision_dim,
        num_hidden_layers=s.vision_layers,
        num_attention_heads=s.vision_heads,
        image_size=s.image_size,
        patch_size=14,
    )
    config = transformers.LlavaConfig(vision_config=vision, text_config=llama_config(s), image_token_index=0)
    model = transformers.LlavaForConditionalGeneration(config)
    return model, lambda: weights_of(model, [(r"^lm_head", "language_model.lm_head")])


def rlhf(s):
    sizes = {"vocab_size": s.vocab, "hidden_size": s.dim, "intermediate_size": 4 * s.dim, "num_labels": 1}
    config = transformers.GPTNeoXConfig(num_hidden_layers=s.layers, num_attention_heads=s.heads, **sizes)

    def pair():
        policy, value = transformers.GPTNeoXForCausalLM(config), transformers.GPTNeoXForSequenceClassification(config)
        return torch.nn.ModuleDict({"policy": policy, "value": value})

    models = pair()
    models["teacher"] = pair()
    return models, lambda: weights_of(models, [("lm_head", "embed_out")])


def shapes():
    large = "finetune --set large=true --set rank="
    for command in ["generate", "finetune", large + "16", large + "0", "llava", "rlhf"]:
        with torch.device("meta"):
            _, weights = MODELS[command.split()[0]](sizes_of(describe(*command.split(), "--size", "full")))
        check_shapes(command, weights())


def tiny(name, **inputs_by_shape):
    """The sizes, the reference model, its inputs, and our results."""
    described = describe(name, "--size", "tiny")
    s = sizes_of(described)
    model, weights = MODELS[name](s)
    randomized(model)
    inputs = {key: make(s, described["inputs"][key]) for key, make in inputs_by_shape.items()}
    greedy = ["--set", "top_k=1"] if name == "generate" else []
    return s, model, inputs, evaluate(weights(), inputs, name, "--size", "tiny", *greedy)


def ids(s, shape):
    return torch.randint(1, s.vocab, shape)


def outputs():
    s, model, inputs, ours = tiny("generate", prompt=ids)
    tokens = inputs["prompt"]
    while tokens.size(1) < s.length:
        logits = model(tokens).logits[:, -1]
        tokens = torch.cat([tokens, logits.argmax(1, keepdim=True)], 1)
    check_close("generate, logits of the last token", ours["last_logits"], logits)

    s, model, inputs, ours = tiny("finetune", tokens=ids)
    check_close("finetune, logits", ours["logits"], model(inputs["tokens"]).logits)

    s, model, inputs, ours = tiny("llava", tokens=ids, images=lambda _, shape: torch.randn(shape))
    tokens = torch.nn.functional.pad(inputs["tokens"], ((s.image_size // 14) ** 2, 0))
    logits = model(input_ids=tokens, pixel_values=inputs["images"].permute(0, 3, 1, 2)).logits
    check_close("llava, logits", ours["logits"], logits[:, -s.length :])

    s, models, inputs, ours = tiny("rlhf", prompts=ids)
    tokens = ours["tokens"].long()
    logs = (models.policy(tokens).logits[:, s.prompt - 1 : -1] / 0.7).log_softmax(-1)
    check_close("rlhf, policy", ours["log_probabilities"], logs.gather(2, tokens[:, s.prompt :, None]).squeeze(2))
    judge = models.teacher.value
    check_close("rlhf, reward", ours["score"], judge.score(judge.gpt_neox(tokens).last_hidden_state[:, -1]))


MODELS = {model.__name__: model for model in (generate, finetune, llava, rlhf)}

if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        shapes()
        outputs()

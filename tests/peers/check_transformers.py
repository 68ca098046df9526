"""Checks bert, t5, reformer, whisper, dinov2 and vjepa against transformers and their authors' code.

`published` runs real weights, `random` runs Reformer and the two self-distillation losses on random ones, and `shapes`
compares the parameters of the full sizes. The last two need checkouts of facebookresearch/dinov2 and /jepa.
"""

import argparse
import copy
import re
import sys
from pathlib import Path
from unittest import mock

import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from workloads import check, check_shapes, describe, evaluate, randomized, settings, sizes_of

FULL = ["--size", "full", "--batch-size", 2]
TEXT = "The lighthouse keeper climbed the stairs, lit the lamp, and wrote in his book that the sea was calm. "
# From the names of DINOv2's authors to those of transformers' checkpoints.
DINOV2_NAMES = {
    r"^(cls_token|mask_token)": r"embeddings.\1",
    r"^pos_embed": "embeddings.position_embeddings",
    r"^patch_embed.proj": "embeddings.patch_embeddings.projection",
    r"^blocks": "encoder.layer",
    r"^norm": "layernorm",
    r"attn.proj": "attention.output.dense",
    r"ls(\d).gamma": r"layer_scale\1.lambda1",
    r"w12": "weights_in",
    r"w3": "weights_out",
}


def tokens_of(name, length):
    ids = transformers.AutoTokenizer.from_pretrained(name)(TEXT * 40, truncation=True, max_length=2 * length).input_ids
    return torch.tensor(ids).view(2, length)


# ---- Published weights ----


def published_bert():
    name = "google-bert/bert-base-uncased"
    model, inputs = transformers.BertForMaskedLM.from_pretrained(name), {"input_ids": tokens_of(name, 128)}
    ours = evaluate(model.state_dict(), inputs, "bert", *FULL, *settings(length=128))
    check(f"{name}, logits", ours["logits"], model(**inputs).logits)


def published_t5():
    name, length = "google-t5/t5-small", 160  # Beyond the last bucket of distances.
    model, tokens = transformers.T5ForConditionalGeneration.from_pretrained(name), tokens_of(name, length)
    inputs = {"input_ids": tokens, "labels": tokens.flip(0)}
    ours = evaluate(model.state_dict(), inputs, "t5", *FULL, *settings(length=length))
    check(f"{name}, logits", ours["logits"], model(**inputs).logits)


def published_whisper():
    name = "openai/whisper-tiny"
    model = transformers.WhisperForAudioClassification.from_pretrained(name)  # The classifier is random.
    seconds = torch.arange(30 * 16000) / 16000
    clips = [(torch.sin(pitch * seconds**2) + 0.1 * torch.randn_like(seconds)).numpy() for pitch in (100, 400)]
    inputs = dict(transformers.WhisperFeatureExtractor()(clips, sampling_rate=16000, return_tensors="pt"))
    ours = evaluate(model.state_dict(), inputs, "whisper", *FULL)
    check(f"{name}, logits", ours["logits"], model(**inputs).logits)
    theirs = model.encoder(**inputs).last_hidden_state
    # A few of its values magnify fp32's rounding to about the limit, in PyTorch too.
    exact = model.double().encoder(inputs["input_features"].double()).last_hidden_state
    for side, encoded in [("Scoria", ours["encoded"]), ("PyTorch", theirs)]:
        error = encoded - exact
        print(f"{side} against fp64: at most {error.abs().max():.2g}, RMS {error.square().mean().sqrt():.2g}")
    check(f"{name}, encoder", ours["encoded"], theirs)


def published_dinov2():
    name = "facebook/dinov2-small"
    sizes = settings(dim=384, layers=12, heads=6, swiglu=False, position_grid=37, local_crops=2, prototypes=64)
    # The heads were not published.
    weights = {key: torch.randn(shape) for key, shape in describe("dinov2", *FULL, *sizes)["shapes"].items()}
    weights |= load_file(hf_hub_download(name, "model.safetensors"))
    # Smooth, as photographs are.
    crops = {
        kind: torch.nn.functional.interpolate(torch.randn(4, 3, 14, 14), size=side, mode="bicubic").unflatten(0, (2, 2))
        for kind, side in [("global_crops", 224), ("local_crops", 98)]
    }
    ours, model = evaluate(weights, crops, "dinov2", *FULL, *sizes), transformers.Dinov2Model.from_pretrained(name)
    check(f"{name}, unmasked crops", ours["global_tokens"][:, 1], model(crops["global_crops"][:, 1]).last_hidden_state)
    expected = model(crops["local_crops"].flatten(0, 1)).last_hidden_state
    check(f"{name}, small crops", ours["local_tokens"].flatten(0, 1), expected)


def published():
    for part in (published_bert, published_t5, published_dinov2, published_whisper):
        part()


# ---- The references of the others ----


def dinov2_parts(backbone, **head):
    from dinov2.layers import DINOHead

    widths = dict(zip(["dino_head", "ibot_head"], head.pop("bottlenecks"), strict=True))
    heads = {name: DINOHead(backbone.embed_dim, bottleneck_dim=width, **head) for name, width in widths.items()}
    return torch.nn.ModuleDict({"backbone": backbone, **heads})


def dinov2_weights(model):
    weights = {}
    for name, x in model.named_parameters():
        name = name.removeprefix("backbone.")
        for pattern, replacement in DINOV2_NAMES.items():
            name = re.sub(pattern, replacement, name)
        if "attn.qkv" not in name:
            weights[name] = x
            continue
        for part, third in zip(["query", "key", "value"], x.chunk(3), strict=True):
            weights[name.replace("attn.qkv", f"attention.attention.{part}")] = third
    return weights


def vjepa_parts(encoder, **sizes):
    from src.models.predictor import vit_predictor

    shared = {"img_size": encoder.input_size, "patch_size": encoder.patch_size, "num_frames": encoder.num_frames}
    shared |= {"embed_dim": encoder.embed_dim, "num_heads": encoder.num_heads, "uniform_power": True}
    return torch.nn.ModuleDict(
        {"encoder": encoder, "predictor": vit_predictor(use_mask_tokens=True, **shared, **sizes)}
    )


def trained(model):
    return {name: x for name, x in model.named_parameters() if x.requires_grad}


def with_teacher(student, teacher):
    return student | {f"teacher.{name}": x for name, x in teacher.items() if not name.startswith("predictor.")}


# ---- Random weights ----


def random_reformer():
    config = transformers.ReformerConfig(num_buckets=128, axial_pos_shape=(8, 64))
    model, inputs = randomized(transformers.ReformerForMaskedLM(config)), {"input_ids": torch.randint(320, (2, 512))}
    ours = evaluate(model.state_dict(), inputs, "reformer", *FULL, *settings(chunks=8))
    rotations = [x.unsqueeze(2) for name, x in sorted(ours.items()) if name.endswith("rotations")]
    with mock.patch("torch.randn", side_effect=rotations) as draw:
        expected = model(**inputs).logits
    assert draw.call_count == 3
    check("reformer, logits", ours["logits"], expected, 1e-4)


def random_dinov2():
    from dinov2.loss import DINOLoss, KoLeoLoss, iBOTPatchLoss
    from dinov2.models.vision_transformer import DinoVisionTransformer

    described = describe("dinov2", "--size", "tiny")
    s = sizes_of(described)

    def network():
        sizes = {"embed_dim": s.dim, "depth": s.layers, "num_heads": s.heads, "ffn_layer": "swiglufused"}
        backbone = DinoVisionTransformer(
            s.global_grid * s.patch, s.patch, init_values=1, block_chunks=0, interpolate_offset=0, **sizes
        )
        widths = (s.bottleneck, s.patch_bottleneck)
        return randomized(dinov2_parts(backbone, out_dim=s.prototypes, hidden_dim=s.head_width, bottlenecks=widths))

    student, teacher = network(), network()
    inputs = {name: torch.randn(shape) for name, shape in described["inputs"].items()}
    weights = with_teacher(dinov2_weights(student), dinov2_weights(teacher))
    ours = evaluate(weights, inputs, "dinov2", "--size", "tiny")

    # The authors' training step needs xFormers and a GPU, so their networks and losses are joined here.
    large, small = (inputs[name].transpose(0, 1).flatten(0, 1) for name in ("global_crops", "local_crops"))
    first = inputs["mask_lots"].argsort().argsort() < round(0.3 * s.global_grid**2)
    masks = torch.cat([first, torch.zeros_like(first)])
    seen, taught = student.backbone.forward_features(large, masks), teacher.backbone.forward_features(large)
    dino, classes = DINOLoss(s.prototypes), seen["x_norm_clstoken"]
    targets = dino.sinkhorn_knopp_teacher(teacher.dino_head(taught["x_norm_clstoken"]), 0.04).chunk(2)
    loss = dino(student.dino_head(student.backbone(small)).chunk(s.local_crops), targets)
    loss += 2 * dino([student.dino_head(classes)], [torch.cat(targets[::-1])])
    loss /= 2 + 2 * s.local_crops
    loss += 0.1 * sum(KoLeoLoss()(crop) for crop in classes.chunk(2))
    patch_targets = dino.sinkhorn_knopp_teacher(teacher.ibot_head(taught["x_norm_patchtokens"][masks]), 0.04)
    patch_scores = student.ibot_head(seen["x_norm_patchtokens"][masks])
    loss += iBOTPatchLoss(s.prototypes).forward_masked(patch_scores, patch_targets, masks)
    check(
        "dinov2, tokens", ours["global_tokens"].transpose(0, 1).flatten(0, 1)[:, 1:], seen["x_norm_patchtokens"], 1e-4
    )
    check("dinov2, loss", ours["loss"], loss, 1e-4)


def random_vjepa():
    from src.masks.utils import apply_masks
    from src.models.vision_transformer import VisionTransformer

    described = describe("vjepa", "--size", "tiny")
    s = sizes_of(described)
    sizes = {"embed_dim": s.dim, "depth": s.layers, "num_heads": s.heads, "uniform_power": True}
    encoder = VisionTransformer(
        s.grid * s.patch, s.patch, 2 * s.times, norm_layer=lambda width: torch.nn.LayerNorm(width, 1e-6), **sizes
    )
    student = randomized(vjepa_parts(encoder, predictor_embed_dim=s.predictor_dim, depth=s.predictor_layers))
    teacher, clips = randomized(copy.deepcopy(student)), torch.randn(described["inputs"]["clips"])
    ours = evaluate(with_teacher(trained(student), trained(teacher)), {"clips": clips}, "vjepa", "--size", "tiny")
    features, loss = torch.nn.functional.layer_norm(teacher.encoder(clips), (s.dim,)), 0
    for i in range(2):
        seen, predicted = ours[f"seen.{i}"].long(), ours[f"predicted.{i}"].long()
        assert all(len(row.unique()) == len(row) for row in torch.cat([seen, predicted], 1))
        targets = apply_masks(features, [predicted])
        guesses = student.predictor(student.encoder(clips, seen), targets, seen, predicted, mask_index=i)
        check(f"vjepa, guesses for mask {i}", ours[f"guesses.{i}"], guesses, 1e-4)
        loss += (guesses - targets).abs().mean() / 2
    check("vjepa, loss", ours["loss"], loss, 1e-5)


def random():
    for part in (random_reformer, random_dinov2, random_vjepa):
        part()


# ---- Full sizes ----


def shapes():
    from dinov2.models.vision_transformer import vit_giant2
    from src.models.vision_transformer import vit_huge

    t5, whisper = map(transformers.AutoConfig.from_pretrained, ["google-t5/t5-small", "openai/whisper-tiny"])
    with torch.device("meta"):
        models = {
            "bert": transformers.BertForMaskedLM(transformers.BertConfig()),
            "t5": transformers.T5ForConditionalGeneration(t5),
            "reformer": transformers.ReformerForMaskedLM(transformers.ReformerConfig(num_buckets=128)),
            "whisper": transformers.WhisperForAudioClassification(whisper),
        }
        giant = vit_giant2(14, img_size=224, ffn_layer="swiglufused", init_values=1e-5, block_chunks=0)
        dinov2 = dinov2_weights(dinov2_parts(giant, out_dim=131072, bottlenecks=(384, 256)))
        huge = vit_huge(16, img_size=224, num_frames=16, uniform_power=True)
        vjepa = trained(vjepa_parts(huge, predictor_embed_dim=384, depth=12))
    references = {name: dict(model.named_parameters()) for name, model in models.items()}
    # Old versions tie it to the decoder's bias, and new ones never read it.
    references["reformer"].pop("lm_head.bias")
    references |= {"dinov2": with_teacher(dinov2, dinov2), "vjepa": with_teacher(vjepa, vjepa)}
    for name, weights in references.items():
        check_shapes(name, weights)


def main():
    checks = {"published": published, "random": random, "shapes": shapes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--dinov2", type=Path, help="a checkout of facebookresearch/dinov2")
    parser.add_argument("--jepa", type=Path, help="a checkout of facebookresearch/jepa")
    args = parser.parse_args()
    if args.check != "published":
        if not (args.dinov2 and args.jepa):
            parser.error(f"{args.check} needs --dinov2 and --jepa")
        sys.path[:0] = [str(args.dinov2), str(args.jepa)]
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    with torch.no_grad():
        checks[args.check]()


if __name__ == "__main__":
    main()

"""Checks the vision workloads against transformers, torchvision, timm and diffusers.

`published` runs ResNet-50 with real weights, `shapes` compares every parameter of the full sizes, and `tiny` compares
the outputs of the tiny sizes, with random weights.
"""

import argparse

import diffusers
import timm
import torch
import torchvision
import transformers
from torchvision.models import convnext, regnet
from workloads import check, check_close, check_shapes, evaluate, randomized


def channels_last(x):
    return x.permute(0, 2, 3, 1)


def resnet(**config):
    return transformers.ResNetForImageClassification(transformers.ResNetConfig(**config))


def stable_diffusion(unet_widths, vae_widths, layers, groups, head_size, text_layers, text_width, vocabulary, caption):
    attending, levels = len(unet_widths) - 1, len(vae_widths)
    unet = diffusers.UNet2DConditionModel(
        block_out_channels=unet_widths,
        down_block_types=["CrossAttnDownBlock2D"] * attending + ["DownBlock2D"],
        up_block_types=["UpBlock2D"] + ["CrossAttnUpBlock2D"] * attending,
        attention_head_dim=[width // head_size for width in unet_widths],  # Despite its name, the number of heads.
        layers_per_block=layers,
        norm_num_groups=groups,
        cross_attention_dim=text_width,
        use_linear_projection=True,
    )
    vae = diffusers.AutoencoderKL(
        block_out_channels=vae_widths,
        down_block_types=["DownEncoderBlock2D"] * levels,
        up_block_types=["UpDecoderBlock2D"] * levels,
        layers_per_block=layers,
        norm_num_groups=groups,
    )
    del vae.decoder, vae.post_quant_conv
    text = transformers.CLIPTextConfig(
        vocab_size=vocabulary,
        hidden_size=text_width,
        intermediate_size=4 * text_width,
        num_hidden_layers=text_layers,
        num_attention_heads=text_width // head_size,
        max_position_embeddings=caption,
        hidden_act="gelu",
        bos_token_id=0,
        eos_token_id=2,
    )
    return torch.nn.ModuleDict({"unet": unet, "vae": vae, "text_encoder": transformers.CLIPTextModel(text)})


def published():
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    # Smooth, as photographs are, so that the activations have their usual sizes.
    images = torch.nn.functional.interpolate(torch.randn(2, 3, 14, 14), size=224, mode="bicubic")
    ours = evaluate(
        model.state_dict(), {"images": channels_last(images)}, "resnet", "--size", "full", "--batch-size", 2
    )
    check("microsoft/resnet-50, logits", ours["logits"], model(images).logits)


def shapes():
    with torch.device("meta"):
        models = {
            "resnet": resnet(num_labels=1000),
            "resnet --set depth=152": resnet(num_labels=1000, depths=[3, 8, 36, 3]),
            "convnext": torchvision.models.convnext_large(),
            "focalnet": timm.create_model("focalnet_base_lrf"),
            "diffusion": stable_diffusion([320, 640, 1280, 1280], [128, 256, 512, 512], 2, 32, 64, 23, 1024, 49408, 77),
        }
        namesakes = {"resnet": torchvision.models.resnet50(), "resnet --set depth=152": torchvision.models.resnet152()}
    # RegNet's widths are computed with tensors, which the meta device cannot read.
    widths = regnet.BlockParams.from_init_params(
        depth=27, w_0=456, w_a=160.83, w_m=2.52, group_width=264, se_ratio=0.25
    )
    with torch.device("meta"):
        models["regnet"] = regnet.RegNet(widths)
    for command, model in models.items():
        count = check_shapes(command, dict(model.named_parameters()))
        assert count == sum(p.numel() for p in namesakes.get(command, model).parameters())
    assert count == torchvision.models.RegNet_Y_128GF_Weights.DEFAULT.meta["num_params"]


def tiny_classifiers():
    small = {"num_labels": 10, "embedding_size": 16, "hidden_sizes": [32, 64]}
    widths = regnet.BlockParams([1, 2], [16, 32], [8, 8], [1.0, 1.0], [2, 2], se_ratio=0.25)
    stages = [convnext.CNBlockConfig(16, 32, 1), convnext.CNBlockConfig(32, None, 2)]
    models = {
        "resnet": resnet(depths=[1, 2], **small),
        "resnet --set depth=152": resnet(depths=[1, 4], **small),
        "convnext": convnext.ConvNeXt(stages, num_classes=10),
        "regnet": regnet.RegNet(widths, num_classes=10, stem_width=16),
        "focalnet": timm.models.FocalNet(num_classes=10, embed_dim=16, depths=[1, 2], focal_levels=[3, 3]),
    }
    images = torch.randn(8, 3, 32, 32)
    for command, model in models.items():
        expected = randomized(model)(images)
        ours = evaluate(model.state_dict(), {"images": channels_last(images)}, *command.split(), "--size", "tiny")
        check_close(command, ours["logits"], getattr(expected, "logits", expected))


def tiny_diffusion():
    model = randomized(stable_diffusion([16, 32], [8, 16], 1, 4, 8, 2, 16, 64, 8))
    images, draw, noise = torch.rand(2, 3, 16, 16), torch.randn(2, 4, 8, 8), torch.randn(2, 4, 8, 8)
    tokens, timesteps = torch.randint(64, (2, 8)), torch.tensor([37, 911])
    distribution = model.vae.encode(2 * images - 1).latent_dist
    latents = (distribution.mean + distribution.std * draw) * model.vae.config.scaling_factor
    text = model.text_encoder(tokens).last_hidden_state
    schedule = diffusers.DDPMScheduler(beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear")
    prediction = model.unet(schedule.add_noise(latents, noise, timesteps), timesteps, text).sample
    inputs = {"images": channels_last(images), "draw": channels_last(draw), "noise": channels_last(noise)}
    inputs |= {"tokens": tokens.int(), "timesteps": timesteps.int()}
    ours = evaluate(model.state_dict(), inputs, "diffusion", "--size", "tiny")
    for name, expected in [
        ("latents", channels_last(latents)),
        ("text", text),
        ("prediction", channels_last(prediction)),
    ]:
        check_close(f"diffusion, {name}", ours[name], expected)


def tiny():
    tiny_classifiers()
    tiny_diffusion()


def main():
    checks = {"published": published, "shapes": shapes, "tiny": tiny}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    with torch.no_grad():
        checks[args.check]()


if __name__ == "__main__":
    main()

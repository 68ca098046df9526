# Convolutional classifiers and diffusion.
_torchvision:
  inherits: _monogpu
  group: torchvision
  tags: [vision, classification, convnet]
  argv: {--precision: tf32-fp16}

resnet50:
  inherits: _torchvision
  definition: resnet
  tags: [resnet]
  weight: 1
  other_work: no loader reads and decodes the images

resnet50-noio:
  inherits: _torchvision
  definition: resnet
  tags: [resnet, noio]
  weight: 0

resnet152-ddp-gpus:
  inherits: _multigpu
  definition: resnet
  group: torchvision
  tags: [vision, classification, convnet, resnet]
  weight: 0
  argv: {--precision: bf16, --set: [depth=152]}
  other_work: no loader reads and decodes the images

lightning:
  inherits: _monogpu
  definition: resnet
  group: lightning
  tags: [vision, classification, convnet, resnet]
  weight: 0
  argv: {--precision: bf16, --set: [depth=152, adam=true]}

lightning-gpus:
  inherits: _multigpu
  definition: resnet
  group: lightning
  tags: [vision, classification, convnet, resnet]
  weight: 1
  argv: {--precision: bf16, --set: [depth=152, adam=true]}

_convnext_large:
  inherits: _torchvision
  definition: convnext
  tags: [precision-showcase]
  weight: 0
  voir:
    options:
      stop: 30

convnext_large-fp32:
  inherits: _convnext_large
  argv: {--precision: fp32}

convnext_large-fp16:
  inherits: _convnext_large
  argv: {--precision: fp16}

convnext_large-tf32:
  inherits: _convnext_large
  argv: {--precision: tf32}

convnext_large-tf32-fp16:
  inherits: _convnext_large
  weight: 1

regnet_y_128gf:
  inherits: _torchvision
  definition: regnet
  weight: 1

focalnet:
  inherits: _monogpu
  definition: focalnet
  group: timm
  tags: [vision, classification, convnet]
  weight: 0
  argv: {--precision: bf16}

diffusion-single:
  inherits: _monogpu
  definition: diffusion
  group: diffusion
  tags: [vision]
  weight: 0
  argv: {--precision: bf16}

diffusion-gpus:
  inherits: _multigpu
  definition: diffusion
  group: diffusion
  tags: [vision]
  weight: 1
  argv: {--precision: bf16}

diffusion-nodes:
  inherits: diffusion-gpus
  tags: [multinode]
  num_machines: 2

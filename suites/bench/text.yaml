# Transformers for text, sound, images and video.
_hf:
  inherits: _monogpu
  group: hf
  tags: [huggingface, noio]
  argv: {--precision: tf32-fp16}

_hf-text:
  inherits: _hf
  tags: [nlp, language-modeling, transformer]

_bert:
  inherits: _hf-text
  definition: bert
  tags: [precision-showcase]

bert-fp32:
  inherits: _bert
  weight: 0
  argv: {--precision: fp32}

bert-fp16:
  inherits: _bert
  weight: 0
  argv: {--precision: fp16}

bert-tf32:
  inherits: _bert
  weight: 0
  argv: {--precision: tf32}

bert-tf32-fp16:
  inherits: _bert
  weight: 1

t5:
  inherits: _hf-text
  definition: t5
  weight: 0

reformer:
  inherits: _hf-text
  definition: reformer
  weight: 1

whisper:
  inherits: _hf
  definition: whisper
  tags: [audio]
  weight: 0

dinov2-giant-single:
  inherits: _monogpu
  definition: dinov2
  group: dinov2
  tags: [image, transformer]
  weight: 0
  argv: {--precision: fp16}
  other_work: no loader crops and augments the images

dinov2-giant-gpus:
  inherits: _multigpu
  definition: dinov2
  group: dinov2
  tags: [image, transformer]
  weight: 1
  argv: {--precision: fp16, --shard: true}
  other_work: no loader crops and augments the images

vjepa-single:
  inherits: _monogpu
  definition: vjepa
  group: vjepa
  tags: [video]
  weight: 1
  argv: {--precision: bf16}
  other_work: no loader decodes the videos, and masks have fixed sizes

vjepa-gpus:
  inherits: _multigpu
  definition: vjepa
  group: vjepa
  tags: [video]
  weight: 1
  argv: {--precision: bf16}
  other_work: no loader decodes the videos, and masks have fixed sizes

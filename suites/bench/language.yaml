# Decoders, and the models of Scoria's other commands.
llama:
  inherits: _monogpu
  definition: generate
  group: llm
  tags: [llm, inference]
  weight: 1
  argv: {--precision: fp32}

llm-lora-single:
  inherits: _monogpu
  definition: finetune
  group: llm
  tags: [llm]
  weight: 1
  argv: {--precision: bf16, --recompute: true}

llm-lora-ddp-gpus:
  inherits: _multigpu
  definition: finetune
  group: llm
  tags: [llm]
  weight: 1
  argv: {--precision: bf16, --recompute: true}

llm-lora-mp-gpus:
  inherits: llm-lora-ddp-gpus
  argv: {--shard: true, --set: [large=true, rank=16, accumulation=1]}

llm-full-mp-gpus:
  inherits: llm-lora-ddp-gpus
  argv: {--shard: true, --set: [large=true, rank=0, accumulation=1]}

llava-single:
  inherits: _monogpu
  definition: llava
  group: llava
  tags: [llm, vision]
  weight: 1
  argv: {--precision: bf16}

gpt:
  inherits: _monogpu
  definition: gpt
  group: scoria
  tags: [llm]

dlrm:
  inherits: _monogpu
  definition: dlrm
  group: scoria
  tags: [recommendation]

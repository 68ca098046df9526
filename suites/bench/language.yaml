# Decoders, and the models of Scoria's other commands.
llama:
  inherits: _monogpu
  definition: generate
  group: llm
  tags: [llm, inference]
  weight: 1
  argv: {--precision: fp32}
  other_work: it counts tokens, and not characters

llm-lora-single:
  inherits: _monogpu
  definition: finetune
  group: llm
  tags: [llm]
  weight: 1
  argv: {--precision: bf16, --recompute: true}
  other_work: rows have 512 tokens and no padding, and nothing is offloaded

llm-lora-ddp-gpus:
  inherits: _multigpu
  definition: finetune
  group: llm
  tags: [llm]
  weight: 1
  argv: {--precision: bf16, --recompute: true}
  other_work: rows have 512 tokens and no padding, and nothing is offloaded

llm-lora-mp-gpus:
  inherits: llm-lora-ddp-gpus
  argv: {--shard: true, --set: [large=true, rank=16, accumulation=1]}

llm-full-mp-gpus:
  inherits: llm-lora-ddp-gpus
  argv: {--shard: true, --set: [large=true, rank=0, accumulation=1]}

llm-lora-ddp-nodes:
  inherits: llm-lora-ddp-gpus
  tags: [multinode]
  num_machines: 2

llm-full-mp-nodes:
  inherits: llm-full-mp-gpus
  tags: [multinode]
  num_machines: 2

llava-single:
  inherits: _monogpu
  definition: llava
  group: llava
  tags: [llm, vision]
  weight: 1
  argv: {--precision: bf16}
  other_work: 64 tokens of text follow each image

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

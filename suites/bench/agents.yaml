# Graph networks and reinforcement learning.
_geo_gnn:
  inherits: _monogpu
  group: geo_gnn
  tags: [graph]
  weight: 1
  argv: {--precision: fp32}

pna:
  inherits: _geo_gnn
  definition: pna

dimenet:
  inherits: _geo_gnn
  definition: dimenet

_rl:
  inherits: _monogpu
  group: rl
  tags: [rl]
  argv: {--precision: fp32}

ppo:
  inherits: _rl
  definition: ppo
  weight: 1

dqn:
  inherits: _rl
  definition: dqn

rlhf-single:
  inherits: _monogpu
  definition: rlhf
  group: rlhf
  tags: [rl, llm]
  weight: 1
  argv: {--precision: bf16}

rlhf-gpus:
  inherits: _multigpu
  definition: rlhf
  group: rlhf
  tags: [rl, llm]
  argv: {--precision: bf16}

brax:
  enabled: false
  reason: it times Brax's physics engine, which Scoria lacks

recursiongfn:
  enabled: false
  reason: it builds molecules with RDKit, which Scoria lacks

torchatari:
  enabled: false
  reason: it times an Atari emulator, which Scoria lacks

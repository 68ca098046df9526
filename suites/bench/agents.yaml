# Graph networks and reinforcement learning.
_geo_gnn:
  inherits: _monogpu
  group: geo_gnn
  tags: [graph]
  weight: 1
  argv: {--precision: fp32}
  other_work: every molecule has 14 atoms, and no loader builds the batches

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
  other_work: a hopper of Scoria's own, and each step counts once

dqn:
  inherits: _rl
  definition: dqn
  other_work: it learns from the first step, and each step counts once

rlhf-single:
  inherits: _monogpu
  definition: rlhf
  group: rlhf
  tags: [rl, llm]
  weight: 1
  argv: {--precision: bf16}
  other_work: prompts and responses have fixed lengths

rlhf-gpus:
  inherits: _multigpu
  definition: rlhf
  group: rlhf
  tags: [rl, llm]
  argv: {--precision: bf16}
  other_work: prompts and responses have fixed lengths

brax:
  inherits: _multigpu
  definition: brax
  group: brax
  tags: [rl]
  weight: 1
  argv: {--precision: fp32}
  other_work: MuJoCo's physics of the ant in place of Brax's, and a world never leaves its GPU

recursiongfn:
  inherits: _monogpu
  definition: gflownet
  group: recursiongfn
  tags: [graph]
  weight: 1
  argv: {--precision: fp32}
  other_work: all runs on the device, with no RDKit, and a random network scores fragments in place of atoms

torchatari:
  inherits: _rl
  definition: atari
  group: torchatari
  weight: 1
  other_work: a Breakout of Scoria's own runs on the device, in place of an emulator on the host

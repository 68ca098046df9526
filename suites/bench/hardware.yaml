# What the device can do at best.
_matmul:
  inherits: _monogpu
  definition: matmul
  group: flops
  tags: [diagnostic, flops]
  argv: {--native: true}

fp32:
  inherits: _matmul
  argv: {--precision: fp32}

tf32:
  inherits: _matmul
  argv: {--precision: tf32}

bf16:
  inherits: _matmul
  argv: {--precision: bf16}

fp16:
  inherits: _matmul
  argv: {--precision: fp16}

fp8:
  inherits: _matmul
  argv: {--precision: fp8}

memory-bandwidth:
  inherits: _monogpu
  definition: memory
  argv: {--precision: fp32}
  group: bandwidth
  tags: [diagnostic]

collective-bandwidth:
  inherits: _multigpu
  definition: collectives
  group: bandwidth
  tags: [diagnostic]

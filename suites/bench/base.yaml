# What the benches inherit.
_defaults:
  max_duration: 600
  voir:
    options:
      stop: 60
  # A tiny run shows that each bench works, and a few rates do for that.
  tiny:
    voir:
      options:
        stop: 5

# A process on each GPU, all at once.
_monogpu:
  inherits: _defaults
  tags: [monogpu]
  plan:
    method: per_gpu

# One job on all the GPUs.
_multigpu:
  inherits: _defaults
  tags: [multigpu]
  plan:
    method: njobs
    n: 1

# What `scoria bench run` runs. docs/bench.md gives the keys.
include:
  - base.yaml
  - hardware.yaml
  - vision.yaml
  - text.yaml
  - language.yaml
  - agents.yaml

one:
  command: [sh, -c, 'for rate in 10 11 12 13; do echo "$rate it/s"; done']
  rate_pattern: '([0-9.]+) it/s'
  voir: {options: {skip: 1, stop: 3}}
  weight: 1

# Every parallel layout on both vendors' 8-GPU runners, and one table of the results.
name: validate
on:
  schedule:
    - cron: "0 3 * * *"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  validate:
    strategy:
      fail-fast: false
      matrix:
        runner: [linux.rocm.gpu.gfx942.8, linux.aws.h100.8]
        suite: [features, h100, layouts, rec]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4
      - run: ./x run doctor --level 2 --expect-gpus 8
      - run: ./x run validate out --ngpu 8 --test_suite ${{ matrix.suite }}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}-${{ matrix.suite }}
          path: |
            out/results.json
            out/junit.xml
            out/matrix.html
            out/**/*.log
  merge:
    needs: validate
    if: always()
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: reports
      - run: ./x run validate merged --merge reports/*
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: matrix
          path: merged

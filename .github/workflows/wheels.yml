# Builds a wheel for each supported torch, Python and architecture, and tries each on the device.
name: wheels

on:
  push:
    tags: ["*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        # The oldest images, since a wheel needs a C library at least as new as its builder's.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
        python: ["3.10", "3.11", "3.12"]
        torch: ["2.9.0", "2.9.1", "2.10.0", "2.11.0", "2.12.1", "2.13.0", "2.14.1"]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    env:
      CXX: g++-12
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - id: softnpu
        uses: ./
        with:
          torch: ${{ matrix.torch }}
          run: |
            softnpu info
            softnpu golden specs/matmul specs/fused_infer_attention_score --dtype float16
      - uses: actions/upload-artifact@v4
        with:
          name: torch-${{ matrix.torch }}-python-${{ matrix.python }}-${{ matrix.runner }}
          path: ${{ steps.softnpu.outputs.wheel }}
          if-no-files-found: error

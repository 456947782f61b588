# Builds every wheel and tests it on its own platform. The files stay with the run: nothing is published.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.x"
      - run: pip install uv
      - run: uv run tools/build_wheels.py
      - run: uv run tools/check_wheels.py dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
          if-no-files-found: error

  test:
    needs: build
    runs-on: ${{ matrix.platform.runner }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
        platform:
          - { runner: ubuntu-24.04, tag: manylinux_2_17_x86_64 }
          - { runner: ubuntu-24.04-arm, tag: manylinux_2_17_aarch64 }
          - { runner: windows-2025, tag: win_amd64 }
          - { runner: macos-15, tag: macosx_11_0_arm64 }
          - { runner: macos-15-intel, tag: macosx_11_0_x86_64 }
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - name: Install the wheels, and remove the source that would hide them
        run: |
          pip install dist/lite_{core,onnx,paddle}-*.whl dist/lite_cpu-*-${{ matrix.platform.tag }}.whl \
            onnx onnxruntime pillow pytest pytest-timeout scipy
          rm -r lite_core
      - run: lite run examples/digits/model examples/digits/sample.png | grep "top. 7"
      - run: lite check cpu
      - run: pytest -m "not slow and not linux" tests/test_platforms.py tests/cpu

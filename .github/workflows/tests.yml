name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        # These macOS runners are Arm. MLX has no wheels for Intel Macs.
        os: [ubuntu-latest, macos-latest]
        python: ["3.11", "3.x"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - name: Install
        id: install
        run: |
          pip install -e ".[test]"
          playwright install --with-deps chromium
      - run: workbench info
      - run: pytest
      - run: workbench selftest --device cpu
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
      # A hosted Mac's GPU is virtual, and claims neither SIMD reductions nor simdgroup_matrix.
      # So only whole files and Buffers must pass on it. The rest is there to be read.
      - name: Test whole files and Buffers on Metal
        if: ${{ !cancelled() && steps.install.outcome == 'success' && runner.os == 'macOS' }}
        run: |
          workbench selftest --device metal -k files/
          # `workbench lab` turns the capture layer on, and it wraps every Metal object.
          MTL_CAPTURE_ENABLED=1 workbench selftest --device metal -k files/
      - name: Report on the rest of Metal
        if: ${{ !cancelled() && steps.install.outcome == 'success' && runner.os == 'macOS' }}
        continue-on-error: true
        timeout-minutes: 15
        run: |
          status=0
          workbench doctor || status=1
          workbench selftest --device metal || status=1
          WORKBENCH_DEVICE=metal pytest notebooks || status=1
          exit $status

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
      # On a Mac this is what tests the real Metal, so it runs even after a failure above.
      - run: workbench selftest
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
      # `workbench lab` turns the capture layer on, and it wraps every Metal object.
      - name: Run workbench selftest under the capture layer
        run: workbench selftest
        if: ${{ !cancelled() && steps.install.outcome == 'success' && runner.os == 'macOS' }}
        env:
          MTL_CAPTURE_ENABLED: "1"

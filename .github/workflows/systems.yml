# Installs tonearm from wheels alone on each system, and uses it as the manual says.
name: systems
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  use:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install --no-cache-dir --only-binary ":all:" . openai pytest pytest-timeout
      - run: pytest tests/kernels/test_kernels.py -k cpu
      - run: pytest tests/basics/test_files.py tests/project/test_install.py tests/project/test_docs.py

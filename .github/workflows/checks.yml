# Checked with actionlint. It has not run on GitHub yet.
name: Checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  all:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
      PYTHON: python
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: .ci/run

  tensorflow-2-20:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: make test demo REQUIREMENTS=requirements-2.20.txt

  tf-serving:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: make setup
      - name: Put the official image's server on the PATH
        run: |
          image=$(.venv/bin/python -c 'from xlnet_tf.serving.deployment import IMAGE; print(IMAGE)')
          docker pull "$image"
          cat > "$RUNNER_TEMP/tensorflow_model_server" <<END
          #!/bin/sh
          exec docker run --rm --init --network=host --volume=/tmp:/tmp:ro --entrypoint=tensorflow_model_server $image "\$@"
          END
          sudo install "$RUNNER_TEMP/tensorflow_model_server" /usr/local/bin
      - run: .venv/bin/pytest tests/serving/test_server.py -k tensorflow_model_server

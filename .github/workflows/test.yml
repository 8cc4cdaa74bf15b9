name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04 # It has Docker and Chromium.
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # The upgrade tests run earlier commits.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install the programs that tests need
        run: |
          echo "postfix postfix/main_mailer_type select Local only" | sudo debconf-set-selections
          sudo apt-get update --quiet
          sudo DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends faketime pgbouncer postfix prometheus
      - name: Test
        # As root, because Postfix starts in no other way.
        run: sudo env "PATH=$PATH" CI=true ./run test --containers

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the image, and wait until every service is healthy
        run: docker compose up --build --wait --scale worker=2
      - if: failure()
        run: docker compose logs

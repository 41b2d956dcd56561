# The lab's real tier, on upstream's own builds. See docs/development/lab-real.md.
name: real

on:
  schedule:
    - cron: "17 2 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  real:
    strategy:
      fail-fast: false
      matrix:
        tests: [example or test_real, test_manifests or test_consent or test_restores, test_story, test_kills, contract]
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    # The lab needs Debian 12, and boots its nodes in cgroups and on loop devices of the host's.
    container:
      image: rust:1.95-bookworm
      options: --privileged --cgroupns=host --init
      volumes: ["/dev:/dev", "/mnt:/mnt"]
    env:
      CARGO_INCREMENTAL: "0"
      RKE2W_LAB_DIR: /mnt/lab
      RKE2W_LAB_RELEASES: /mnt/releases
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update && apt-get install --yes --no-install-recommends python3-venv
      - uses: mamba-org/setup-micromamba@v2
      - run: tests/lab/lab download "$RKE2W_LAB_RELEASES"
      - run: tests/lab/lab real -k "$TESTS"
        env:
          TESTS: ${{ matrix.tests }}

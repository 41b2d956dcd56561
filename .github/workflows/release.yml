# A tag such as v0.1.0 makes a draft release, with a binary for each system.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yml

  build:
    strategy:
      matrix:
        include:
          # In Debian 12, so that its glibc 2.36 is enough.
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04, container: "rust:1.95-bookworm" }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm, container: "rust:1.95-bookworm" }
          - { target: aarch64-apple-darwin, runner: macos-15 }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    env:
      CARGO_PROFILE_RELEASE_STRIP: "true"
      RUSTUP_TOOLCHAIN: "1.95.0"
      NAME: rke2w-${{ github.ref_name }}-${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --locked --release --package rke2w
      - name: Try it, and pack it
        run: |
          version=$(target/release/rke2w --version)
          [[ $version == "rke2w ${GITHUB_REF_NAME#v} "* ]] || { echo "the tag is not that of $version"; exit 1; }
          target/release/rke2w plan --offline -f examples/infomaniak/cluster.yaml
          mkdir "$NAME"
          cp target/release/rke2w LICENSE README.md "$NAME"
          tar -czf "$NAME.tar.gz" "$NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ env.NAME }}
          path: ${{ env.NAME }}.tar.gz
          if-no-files-found: error

  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum -- *.tar.gz >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*.tar.gz SHA256SUMS

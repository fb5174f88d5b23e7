name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    env:
      RUSTUP_TOOLCHAIN: "1.95"
      PULL_IMAGES: "yes"
      UPSTREAM_CRDS: ${{ github.workspace }}/cluster-api/config/crd/bases
    steps:
      - uses: actions/checkout@v4
        with:
          path: machinist
          persist-credentials: false
      - name: Get upstream's CRDs
        uses: actions/checkout@v4
        with:
          repository: kubernetes-sigs/cluster-api
          ref: v1.13.5
          path: cluster-api
          sparse-checkout: config/crd/bases
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component rustfmt,clippy
      - run: machinist/.ci/run

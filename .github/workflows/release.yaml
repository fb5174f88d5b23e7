# A tag such as v0.1.0 publishes the image, the chart and the binaries. It needs these settings:
#   variables  REGISTRY (a host), REGISTRY_PATH (a path on it) and REGISTRY_USER
#   secret     REGISTRY_PASSWORD
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"
  REGISTRY: ${{ vars.REGISTRY }}
  REGISTRY_USER: ${{ vars.REGISTRY_USER }}
  PLACE: ${{ vars.REGISTRY }}/${{ vars.REGISTRY_PATH }}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          # Cargo cannot install from a shallow clone.
          fetch-depth: 0
          persist-credentials: false
      - name: Check the tag against the version
        run: grep --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component rustfmt,clippy
      - run: .ci/run
      - run: hack/installs

  build:
    needs: check
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, image: amd64}
          - {runner: ubuntu-24.04-arm, image: arm64}
          - {runner: macos-15}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: hack/package archive dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist
      - name: Push this processor's image
        if: matrix.image
        env:
          ARCH: ${{ matrix.image }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          image=$PLACE/machinist:${GITHUB_REF_NAME#v}-$ARCH
          docker build --tag "$image" .
          docker run --rm --read-only "$image" --version
          docker login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<<"$PASSWORD"
          docker push "$image"

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Push the image and the chart
        env:
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          image=$PLACE/machinist:${GITHUB_REF_NAME#v}
          docker login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<<"$PASSWORD"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          hack/package chart dist "$PLACE/machinist"
          hack/package clusterctl dist "$PLACE/machinist"
          "$(hack/tools helm)" push dist/*.tgz "oci://$PLACE/charts"
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          (cd dist && sha256sum -- *) >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* SHA256SUMS

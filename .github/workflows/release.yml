name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    outputs:
      version: ${{ steps.names.outputs.version }}
      registry: ${{ steps.names.outputs.registry }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - id: names
        name: Check that the tag, the crates and the chart agree
        run: |
          version=${GITHUB_REF_NAME#v}
          expect() { grep -qFx "$2" "$1" || { echo "::error file=$1::the tag needs the line: $2" && exit 1; }; }
          expect Cargo.toml "version = \"$version\""
          expect charts/berth/Chart.yaml "version: $version"
          expect charts/berth/Chart.yaml "appVersion: $version"
          echo "version=$version" >>"$GITHUB_OUTPUT"
          echo "registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_OUTPUT"

  build:
    needs: version
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
      packages: write
    env:
      RUSTUP_TOOLCHAIN: "1.95"
      VERSION: ${{ needs.version.outputs.version }}
      REGISTRY: ${{ needs.version.outputs.registry }}
      ARCHITECTURE: ${{ matrix.architecture }}
      BERTH_BUILD_WEB: "true"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: actions/setup-node@v4
        with:
          node-version: "22"
      - name: Build static binaries
        run: |
          for program in berth berthd berth-arbiter; do
            cargo rustc --release --locked --bin "$program" -- -C target-feature=+crt-static
            install -D "target/release/$program" "target/dist/$program"
          done
          cp LICENSE target/dist
          tar --create --gzip --file "berth-$VERSION-linux-$ARCHITECTURE.tar.gz" --directory target/dist \
            berth berthd berth-arbiter LICENSE
      - name: Build the images, and run each program in them
        run: |
          build() {
            cp -r "images/$1" "target/$1"
            cp target/dist/{berth,berthd,berth-arbiter} "target/$1"
            docker build --file "target/$1/Containerfile" --tag "$REGISTRY/$2:$VERSION-$ARCHITECTURE" \
              --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
              --label "org.opencontainers.image.revision=$GITHUB_SHA" "target/$1"
          }
          build server berth
          build machine berth-machine
          docker run --rm "$REGISTRY/berth:$VERSION-$ARCHITECTURE" --version
          docker run --rm --entrypoint berth-arbiter "$REGISTRY/berth:$VERSION-$ARCHITECTURE" --version
          for program in berthd git node python cc claude claude-agent-acp codex codex-acp gemini; do
            docker run --rm "$REGISTRY/berth-machine:$VERSION-$ARCHITECTURE" "$program" --version
          done
      - name: Push the images
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for image in berth berth-machine; do docker push "$REGISTRY/$image:$VERSION-$ARCHITECTURE"; done
      - uses: actions/upload-artifact@v4
        with:
          name: binaries-${{ matrix.architecture }}
          path: berth-*.tar.gz
          if-no-files-found: error

  publish:
    needs: [version, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ needs.version.outputs.version }}
      REGISTRY: ${{ needs.version.outputs.registry }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          pattern: binaries-*
          path: dist
          merge-multiple: true
      - name: Join each image's architectures under one tag
        run: |
          docker login "${REGISTRY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for image in berth berth-machine; do
            docker buildx imagetools create --tag "$REGISTRY/$image:$VERSION" "$REGISTRY/$image:$VERSION"-{amd64,arm64}
          done
      - name: Publish the chart, with the images' names filled in
        run: |
          yq --inplace '.image.repository = strenv(REGISTRY) + "/berth"
            | .machines.image.repository = strenv(REGISTRY) + "/berth-machine"' charts/berth/values.yaml
          helm package charts/berth --destination dist
          helm registry login "${REGISTRY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "dist/berth-$VERSION.tgz" "oci://$REGISTRY/charts"
      - name: Make the release
        run: |
          (cd dist && sha256sum berth-* >SHA256SUMS)
          flags=(--verify-tag --generate-notes)
          [[ $VERSION != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" dist/*

# A tag such as v0.1.0 publishes the binaries, the image and the chart.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
      TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - name: Build the image, and take the binary from it
        run: |
          version=${GITHUB_REF_NAME#v}
          image=ghcr.io/${GITHUB_REPOSITORY,,}:$version-$ARCH
          docker build --tag "$image" .
          container=$(docker create "$image")
          docker cp "$container:/bin/gale" gale
          docker cp "$container:/usr/share/doc/gale/NOTICES" NOTICES
          test "$(./gale --version)" = "gale $version"
          ./gale run manifests/hot-words.yaml | grep ranking
          tar -czf "gale-$version-linux-$ARCH.tar.gz" gale LICENSE NOTICES
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$image"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: gale-*.tar.gz

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: release, merge-multiple: true}
      - name: Publish one image for both architectures, a chart that uses it, and the release
        run: |
          version=${GITHUB_REF_NAME#v}
          image=ghcr.io/${GITHUB_REPOSITORY,,}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image:$version" "$image:$version-amd64" "$image:$version-arm64"
          sed -i "s|repository: gale$|repository: $image|" charts/gale/values.yaml
          helm package charts/gale --version "$version" --app-version "$version" --destination release
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "release/gale-$version.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
          (cd release && sha256sum -- * >../SHA256SUMS)
          awk '/^## /{section++; next} section == 1' CHANGELOG.md >notes.md
          gh release create "$GITHUB_REF_NAME" --notes-file notes.md release/* SHA256SUMS

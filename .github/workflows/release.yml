# A tag vX.Y.Z makes a draft release. Started by hand, it only builds and tries the files.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { arch: x86_64, runner: ubuntu-24.04 }
          - { arch: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      # In the manylinux2014 image, whose glibc is 2.17. The libraries that a job loads are built there too.
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.arch }}
          manylinux: "2014"
          rust-toolchain: "1.95"
          args: --release --out dist
      - name: Install and try the wheel on glibc 2.17
        run: >
          docker run --rm --volume "$PWD:/checkout:ro" --workdir /root "quay.io/pypa/manylinux2014_$ARCH" bash -ec '
          /opt/python/cp312-cp312/bin/python -m venv env;
          . env/bin/activate;
          pip install --no-index /checkout/dist/*.whl;
          /checkout/scripts/try-installed /checkout/examples/failed-job'
      - name: Pack the same files for those without Python
        run: |
          mkdir files
          cp dist/*.whl files
          python3 -m venv env
          env/bin/pip install --no-index --prefix wavetrap dist/*.whl
          cp LICENSE wavetrap
          tar czf "files/wavetrap-$ARCH-linux.tar.gz" wavetrap/{bin,share,LICENSE}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: files

  extension:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - working-directory: editors/vscode
        run: npm exec --yes -- @vscode/vsce@3 package --skip-license --allow-missing-repository
      - uses: actions/upload-artifact@v4
        with:
          name: extension
          path: editors/vscode/*.vsix

  publish:
    if: github.ref_type == 'tag'
    needs: [build, extension]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum -- * >../SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes -- * ../SHA256SUMS

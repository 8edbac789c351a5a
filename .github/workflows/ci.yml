name: CI

on:
  push:
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The tests use Debian's packages. They trace on the runner's kernel, and make cgroups of their own.
    container:
      image: debian:12
      options: --privileged --pid=host --cgroupns=host
    steps:
      # Without git the checkout would be a plain folder, which the tests of the packages cannot clone.
      - run: apt-get update && apt-get install -y --no-install-recommends git ca-certificates
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: scripts/test

  packages:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    container: debian:12
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: scripts/setup packages
      - run: make -j"$(nproc)" deb static wheel
      - run: test "$(build/heapwarden-static --version)" = "heapwarden $(cat VERSION)"
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ runner.arch }}
          path: |
            build/*.deb
            build/*.whl
            build/heapwarden-static
          if-no-files-found: error

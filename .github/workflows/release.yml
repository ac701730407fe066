# Builds the packages for a tag, and attaches them to the run. It publishes nothing.
name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - run: sudo apt-get update && sudo apt-get install -y gcc-aarch64-linux-gnu qemu-user
      - run: packaging/release
      - run: tests/installed.sh
      - uses: actions/upload-artifact@v4
        with: { name: packages, path: target/dist }

  try-on-a-mac:
    needs: build
    runs-on: macos-15
    steps:
      - uses: actions/download-artifact@v4
        with: { name: packages }
      - run: npm install --global ./reprieve-*.tgz
      - run: |
          echo 'only copy' >note
          reprieve shell -c 'rm note'
          test ! -e note
          reprieve undo
          grep 'only copy' note

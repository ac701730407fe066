name: test
on: [push, pull_request]
permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - run: rustup default 1.95 && rustup component add clippy rustfmt
      # The drill's sandbox and the tests of a full disk need user namespaces.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95 && rustup component add clippy
      - run: cargo clippy --locked --all-targets -- -D warnings
      # With CI set, a test fails where it would skip for want of a tool such as strace.
      - run: env -u CI cargo test --locked --no-fail-fast

#!/usr/bin/env bash
# Installs the program from a git URL and from `cargo package`'s output, and uses each outside the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CARGO_TARGET_DIR=$checkout/target

(cd "$checkout" && cargo package --workspace --quiet --locked --no-verify --allow-dirty)
version=$(cd "$checkout" && cargo pkgid -p reprieve | sed 's/.*[@#]//')
patches=()
for crate in reprieve reprieve-{core,host,store}; do
    tar -xzf "$CARGO_TARGET_DIR/package/$crate-$version.crate" -C "$work"
    # Until they are published, the packaged crates stand in for the registry's.
    [ "$crate" = reprieve ] || patches+=(--config "patch.crates-io.$crate.path='$work/$crate-$version'")
done
cd "$work"
cargo install --quiet --root "$work/from-package" --path "$work/reprieve-$version" "${patches[@]}"
cargo install --quiet --locked --root "$work/from-git" --git "file://$checkout" --rev "$(git -C "$checkout" rev-parse HEAD)"
rm -r "$work"/reprieve-*/

for root in "$work"/from-*; do
    mkdir -p "$root/home/project" "$root/tmp"
    (
        cd "$root/home/project"
        echo 'only copy' >note
        echo 'rm note' >tidy.sh
        env -i HOME="$root/home" TMPDIR="$root/tmp" PATH="$root/bin:/usr/local/bin:/usr/bin:/bin" sh -ec '
            reprieve install claude opencode shell >/dev/null
            reprieve doctor >/dev/null
            reprieve rules test
            reprieve shell -c "sh tidy.sh"
            test ! -e note
            reprieve undo
            grep -q "only copy" note'
    )
    echo "${root##*/} works"
done

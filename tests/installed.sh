#!/usr/bin/env bash
# Installs the program in each way that a user can, outside the checkout, and has a deletion undone with no Rust on PATH.
# `packaging/release` must have run.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
dist=$checkout/target/dist
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CARGO_TARGET_DIR=$checkout/target

(cd "$checkout" && cargo package --workspace --exclude reprieve-playground --quiet --locked --no-verify --allow-dirty)
version=$(cd "$checkout" && cargo pkgid -p reprieve | sed 's/.*[@#]//')
patches=()
for crate in reprieve reprieve-{core,host,store,trace}; do
    tar -xzf "$CARGO_TARGET_DIR/package/$crate-$version.crate" -C "$work"
    # Until they are published, the packaged crates stand in for the registry's.
    [ "$crate" = reprieve ] || patches+=(--config "patch.crates-io.$crate.path='$work/$crate-$version'")
done
cd "$work"
# With the flags of the checkout, these reuse what the tests have built.
install=(cargo install --quiet --debug --config "$checkout/.cargo/config.toml")
"${install[@]}" --root from-crate --path "reprieve-$version" "${patches[@]}"
"${install[@]}" --locked --root from-git --git "file://$checkout" --rev "$(git -C "$checkout" rev-parse HEAD)" reprieve
rm -r reprieve-*/

(cd "$dist" && sha256sum --check --quiet SHA256SUMS)
unpack() { mkdir -p "$2" && tar -xzf "$dist/reprieve-$version-$1.tar.gz" --strip-components=1 -C "$2"; }
unpack x86_64-unknown-linux-gnu from-archive/bin
python3 -m venv from-wheel
from-wheel/bin/pip install --quiet --no-index --find-links "$dist" reprieve
npm install --silent --offline --global --prefix "$work/from-npm" "$dist/reprieve-$version.tgz"

# Runs the script on stdin in a fresh home below $1, whose `bin` is first on PATH.
use() {
    mkdir -p "$1/home/project" "$1/tmp"
    echo 'only copy' >"$1/home/project/note"
    env -i -C "$1/home/project" HOME="$1/home" TMPDIR="$1/tmp" PATH="$1/bin:/usr/local/bin:/usr/bin:/bin" VERSION="$version" bash -euo pipefail
    grep -q 'only copy' "$1/home/project/note"
    echo "${1##*/} works"
}

for root in "$work"/from-*; do
    use "$root" <<'END'
        [ -z "$(command -v cargo rustc)" ]
        [ "$(reprieve --version)" = "reprieve $VERSION" ]
        reprieve install claude opencode shell >/dev/null
        reprieve doctor >~/doctor || { cat ~/doctor; exit 1; }
        reprieve rules test
        hook=$(python3 -c 'import json, sys; print(json.load(sys.stdin)["hooks"]["PreToolUse"][0]["hooks"][0]["command"])' <~/.claude/settings.json)
        program=$(grep -o "/[^ '\";]*/reprieve\b" <<<"$hook" | sed -n 1p)
        [ "$(head -c 4 "$program")" = $'\x7fELF' ]
        event='{"hook_event_name":"PreToolUse","session_id":"s","cwd":"'$PWD'","tool_name":"Bash","tool_input":{"command":"/bin/rm note"}}'
        rewritten=$(sh -c "$hook" <<<"$event" | python3 -c 'import json, sys; print(json.load(sys.stdin)["hookSpecificOutput"]["updatedInput"]["command"])')
        bash -c "$rewritten"
        [ ! -e note ]
        reprieve undo
        # Nothing in the line or the script spells the path, so only the trace can keep it.
        mkdir ~/papers && echo 'only copy' >~/papers/thesis
        echo 'import os; os.remove(os.environ["HOME"] + "siseht/srepap/"[::-1])' >tidy.py
        reprieve shell -c 'python3 tidy.py'
        [ ! -e ~/papers/thesis ]
        reprieve undo
        grep -q 'only copy' ~/papers/thesis
END
done

unpack aarch64-unknown-linux-gnu arm64/bin
use "$work/arm64" <<'END'
    reprieve=(qemu-aarch64 "$(command -v reprieve)")
    "${reprieve[@]}" rules test
    "${reprieve[@]}" rm note
    [ ! -e note ]
    "${reprieve[@]}" undo
    "${reprieve[@]}" exec truncate -s 0 note
    [ ! -s note ]
    "${reprieve[@]}" undo
END

for mac in aarch64:arm64 x86_64:x86_64; do
    unpack "${mac%:*}-apple-darwin" mac
    file mac/reprieve | grep "Mach-O 64-bit ${mac#*:} executable"
done

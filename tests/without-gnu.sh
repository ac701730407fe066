#!/usr/bin/env bash
# Runs `cargo test` as a Mac would have to: with none of the programs and options that only GNU and Linux have.
# The system stays Linux, so this says nothing of the code for macOS itself.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
mkdir "$work/bin" "$work/usr"
for program in /usr/bin/*; do
    ln -s "$(realpath -m "$program" | sed "s|^/usr/bin/|$work/usr/bin/|")" "$work/bin/${program##*/}"
done
(cd "$work/bin" && rm -f setsid timeout truncate sha256sum md5sum tac nproc shred flock stdbuf bwrap strace trash-* busybox)

# Takes the name, a pattern for the arguments that it refuses, and what it does first with the others.
# shellcheck disable=SC2016
restrict() {
    rm "$work/bin/$1"
    printf '#!/bin/bash\nfor word; do [[ $word =~ %s ]] && { echo "%s: illegal option $word" >&2; exit 1; }; done\n%s\nexec -a %s %s "$@"\n' \
        "$2" "$1" "${3-}" "$1" "$work/usr/bin/$1" >"$work/bin/$1"
    chmod 755 "$work/bin/$1"
}
# shellcheck disable=SC2016
restrict sed '^--[a-z]' 'if [ "$1" = -i ]; then [ -z "$2" ] || exit 1; set -- -i "${@:3}"; fi'
restrict touch '^(-d|--[a-z].*)$'
restrict stat '^(-c|--[a-z])'
restrict find '^-(f?printf|fprint0?|regextype)$'
restrict mv '^(-[Tt]|--[a-z].*)$'
restrict cp '^(-[Tt]|--[a-z].*)$'
restrict du '^(-b|--[a-z].*)$'
restrict date '(%N|^-d$)'

cargo test --locked --no-run
privileges=()
[ "$(id -u)" != 0 ] || privileges=(--cap-add ALL)
# These three are not built for macOS.
env -u CI bwrap --dev-bind / / --ro-bind /usr "$work/usr" --ro-bind "$work/bin" /usr/bin "${privileges[@]}" \
    cargo test --locked --no-fail-fast "$@" -- --skip watch:: --skip trace:: --skip monitor::

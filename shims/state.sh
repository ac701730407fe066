# shellcheck shell=bash
# Prints what bash, zsh or dash has been told so far that changes the meaning of a line, as code for the walk.
# It is sourced in a subshell.
set +eux
if [ -n "${ZSH_VERSION-}" ]; then
    alias -L
    for option in globdots extendedglob nullglob kshglob globsubst nocaseglob noglob autocd; do
        if [[ -o $option ]]; then echo "setopt $option"; fi
    done
elif [ -n "${BASH_VERSION-}" ]; then
    if shopt -q expand_aliases; then alias -p; fi
    case $BASHOPTS${GLOBIGNORE:+dotglob} in *dotglob* | *nullglob* | *nocaseglob* | *globstar*) echo 'shopt -s dotglob' ;; esac
else
    aliases=$(alias)
    while IFS= read -r line; do
        if [ -n "$line" ]; then printf 'alias %s\n' "$line"; fi
    done <<END
$aliases
END
fi
case $- in *f*) echo 'set -f' ;; esac
if [ -n "${CDPATH-}" ]; then echo CDPATH=:; fi

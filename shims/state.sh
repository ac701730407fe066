# shellcheck shell=bash disable=SC2043
# Prints what bash, zsh or dash has been told so far that changes the meaning of a line, as code for the walk.
# It is sourced in a subshell.
set +eux
if [ -n "${ZSH_VERSION-}" ]; then
    alias -L
    for __reprieve_option in globdots extendedglob nullglob kshglob globsubst nocaseglob noglob autocd; do
        if [[ -o $__reprieve_option ]]; then echo "setopt $__reprieve_option"; fi
    done
elif [ -n "${BASH_VERSION-}" ]; then
    if shopt -q expand_aliases; then alias -p; fi
    case $BASHOPTS${GLOBIGNORE:+dotglob} in *dotglob* | *nullglob* | *nocaseglob* | *globstar*) echo 'shopt -s dotglob' ;; esac
else
    __reprieve_aliases=$(alias)
    while IFS= read -r __reprieve_line; do
        if [ -n "$__reprieve_line" ]; then printf 'alias %s\n' "$__reprieve_line"; fi
    done <<END
$__reprieve_aliases
END
fi
for __reprieve_name in @SHIMMED@; do
    if [ -n "${BASH_VERSION-}${ZSH_VERSION-}" ] && typeset -f "$__reprieve_name" >/dev/null; then echo ": function $__reprieve_name"; fi
    if [ -n "${ZSH_VERSION-}" ] && eval '(( $+builtins[$__reprieve_name] ))'; then echo ": function $__reprieve_name"; fi
done
case $- in *f*) echo 'set -f' ;; esac
if [ -n "${CDPATH-}" ]; then echo CDPATH=:; fi
# The functions that earlier commands have defined, each after a \2.
printf %s "${__reprieve_functions-}"

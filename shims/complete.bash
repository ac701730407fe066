# shellcheck shell=bash
_reprieve_with_ids() {
    IFS=$'\n' read -rd '' -a COMPREPLY < <(compgen -W "$(reprieve complete-ids "${COMP_WORDS[1]}" "$3" 2>/dev/null)" -- "$2")
    ((${#COMPREPLY[@]})) || _reprieve "$@"
}
complete -F _reprieve_with_ids -o bashdefault -o default reprieve

_reprieve_with_ids() {
    compadd -- ${(f)"$(reprieve complete-ids "$words[2]" "$words[CURRENT-1]" 2>/dev/null)"} || _reprieve "$@"
}
compdef _reprieve_with_ids reprieve

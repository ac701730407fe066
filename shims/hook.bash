# shellcheck shell=bash disable=SC1091,SC2006,SC2016,SC2034,SC2043,SC2154
# The line-editor hook for bash. Enter is bound to two keys: the first vets the line and binds the second.
# Backticks are deliberate: `$(...)` in a `bind -x` handler corrupts the heap of bash 5.2 inside an open quote.
__reprieve_prompt=__reprieve_on_prompt
__reprieve=@INSTALLATION@/calls/reprieve

# Tells the proxy, and only on the proxy's own terminal.
__reprieve_mark() {
    if [[ /dev/stdin -ef ${REPRIEVE_TTY-} ]]; then printf '\e]7717;%s;%s;%s\a' "${REPRIEVE_MARK-}" "$1" $$ >"$REPRIEVE_TTY"; fi
}

__reprieve_bind() {
    if [[ -o vi ]]; then
        builtin bind -m vi-insert "$@"
        builtin bind -m vi-command "$@"
    else
        builtin bind -m emacs "$@"
    fi
}

__reprieve_on_prompt() {
    { local status=$?; local -; set +eux; } 2>/dev/null
    if [[ -n ${__reprieve_open-} ]]; then
        __reprieve_open=
        "$__reprieve" ended
    fi
    if [[ $PATH != @INSTALLATION@/shims:* ]]; then . @INSTALLATION@/path.sh; fi
    # In older versions even an empty handler breaks a here-document.
    if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 502)) || [[ ! -o emacs && ! -o vi ]]; then
        __reprieve_at_prompt=
        __reprieve_mark unhooked
        return "$status"
    fi
    __reprieve_at_prompt=1 __reprieve_lines='' __reprieve_expanded=''
    __reprieve_bind -x '"\e[901~": __reprieve_on_enter "$_"'
    __reprieve_bind -x '"\e[904~": __reprieve_load "$_"'
    __reprieve_bind '"\e[903~": history-expand-line' '"\e[905~": accept-line' \
        '"\C-m": "\e[901~\e[902~"' '"\C-j": "\e[901~\e[902~"' '"\C-o": "\e[901~\e[902~"'
    # Another key bound to accept-line would skip the hook, so the command is checked once more as it starts.
    if [[ ${PS0-} != *__reprieve_late* ]]; then PS0='${__reprieve_at_prompt:+`__reprieve_late`}'${PS0-}; fi
    __reprieve_mark prompt
    return "$status"
}

# Sets __reprieve_reply to what the engine says about the earlier lines ($2) and this one ($3).
__reprieve_ask() {
    local IFS=' ' __reprieve_known='' __reprieve_name __reprieve_all
    for __reprieve_name in "${!BASH_ALIASES[@]}"; do
        if shopt -q expand_aliases; then
            __reprieve_known+="alias ${__reprieve_name@Q}=${BASH_ALIASES[$__reprieve_name]@Q}"$'\n'
        fi
    done
    if [[ $2$3 == *'$'* ]]; then
        __reprieve_all=$2$3
        __reprieve_all=${__reprieve_all:0:8192}
        for __reprieve_name in ${__reprieve_all//[^A-Za-z0-9_]/ }; do
            if [[ $__reprieve_name == [A-Za-z]* && $__reprieve_name != IFS && -v $__reprieve_name ]]; then
                __reprieve_name+='[@]'
                __reprieve_known+=${!__reprieve_name@A}$'\n'
            fi
        done
    fi
    for __reprieve_name in @SHIMMED@; do
        if declare -F "$__reprieve_name" >/dev/null; then __reprieve_known+=": function $__reprieve_name"$'\n'; fi
    done
    __reprieve_known+=$4
    __reprieve_reply=`exec "$__reprieve" vet "$1" <<<"$__reprieve_known"$'\1'"$2"$'\1'"$3"`
}

__reprieve_on_enter() {
    { local -; set +eux; } 2>/dev/null
    local __reprieve_reply __reprieve_then=accept __reprieve_text=$READLINE_LINE __reprieve_state=''
    __reprieve_bind '"\e[902~": accept-line'
    if [[ ${PROMPT_COMMAND[*]-} != *__reprieve_prompt* ]]; then
        PROMPT_COMMAND='$__reprieve_prompt && :'$'\n'${PROMPT_COMMAND-}
        __reprieve_at_prompt=1 __reprieve_lines=
    fi
    # Otherwise this is `read -e`, and the line is data.
    if [[ -z $__reprieve_at_prompt || ! -x $__reprieve ]]; then
        __reprieve_mark enter
        return
    fi
    if [[ -o histexpand && -z $__reprieve_lines$__reprieve_expanded && $READLINE_LINE == @(*\!*|^*) ]]; then
        __reprieve_expanded=1
        __reprieve_bind '"\e[902~": "\e[903~\e[901~\e[902~"'
        __reprieve_mark enter
        return
    fi
    if [[ ${IFS-$' \t\n'} != $' \t\n' ]]; then __reprieve_state+=$'IFS=:\n'; fi
    if [[ -o noglob || -n ${GLOBIGNORE-} || $BASHOPTS == *@(dot|null|nocase)glob* || $BASHOPTS == *globstar* ]]; then
        __reprieve_state+=$'shopt -s dotglob\n'
    fi
    if [[ $BASHOPTS == *autocd* ]]; then __reprieve_state+=$'shopt -s autocd\n'; fi
    if [[ -n ${CDPATH-} ]]; then __reprieve_state+=$'CDPATH=:\n'; fi
    __reprieve_ask bash "$__reprieve_lines" "$READLINE_LINE" "$__reprieve_state"
    eval "${__reprieve_reply:-__reprieve_then=replay __reprieve_text='(echo reprieve failed, so that command was not run >&2; exit 126)'}"
    if [[ -z $__reprieve_lines ]]; then __reprieve_at_prompt=; fi
    if [[ $__reprieve_then == replay ]]; then
        # An earlier line changed: drop the construct, and submit all of it again at a fresh prompt.
        __reprieve_replay=$__reprieve_text __reprieve_opens=${__reprieve_open-} __reprieve_open=''
        __reprieve_bind '"\e[902~": "\e[904~\e[905~"'
        kill -INT $$
    else
        READLINE_LINE=$__reprieve_text
        __reprieve_mark enter
    fi
}

__reprieve_load() {
    READLINE_LINE=$__reprieve_replay __reprieve_open=$__reprieve_opens __reprieve_at_prompt=
}

__reprieve_late() {
    local __reprieve_reply __reprieve_last
    __reprieve_last=`HISTTIMEFORMAT='' builtin history 1`
    [[ $__reprieve_last =~ ^\ *[0-9]+[*\ ]\ (.*)$ ]] || return 0
    __reprieve_ask late '' "${BASH_REMATCH[1]}" ''
    if [[ -n $__reprieve_reply ]]; then
        printf '%s\n' "$__reprieve_reply" >&2
        kill -INT $$
    fi
}

(exit "$__reprieve_status") && :
__reprieve_on_prompt

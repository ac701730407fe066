# shellcheck shell=bash disable=SC1091,SC2006,SC2016,SC2034,SC2043,SC2154
# The line-editor hook for bash. Enter is bound to two keys: the first vets the line and binds the second.
# Backticks are deliberate: `$(...)` in a `bind -x` handler corrupts the heap of bash 5.2 inside an open quote.
#
# What the typed text is for, only bash knows. It tells us by expanding its prompts, which set these empty variables:
#     __reprieve_running      PS0: a command has started, so a line is data for `read -e`
#     __reprieve_continues    PS2: a construct is open, so a line belongs with the earlier ones
__reprieve_prompt=__reprieve_on_prompt
__reprieve=@INSTALLATION@/calls/reprieve
__reprieve_snippet='${__reprieve_prompt-. "${REPRIEVE_HOOK:-/dev/null}"} && :'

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

__reprieve_end_line() {
    if [[ -n ${__reprieve_open-} ]]; then
        __reprieve_open=
        "$__reprieve" ended
    fi
}

# The user's own prompt commands come first, since any command of ours would replace PIPESTATUS.
__reprieve_come_last() {
    local before=${PROMPT_COMMAND%%"$__reprieve_snippet"*} after=${PROMPT_COMMAND#*"$__reprieve_snippet"}
    if [[ $before != "$PROMPT_COMMAND" && $before == @(|*[$';\n']*( )) && $after == [$';\n']*[![:space:]]* ]]; then
        PROMPT_COMMAND=$before${after:1}$'\n'$__reprieve_snippet
    fi
}

__reprieve_watch_prompts() {
    # Another key bound to accept-line would skip the hook, so a command that was not vetted is checked as it starts.
    if [[ ${PS0-} != *__reprieve_running* ]]; then PS0='${__reprieve_running=}${__reprieve_vetted-`__reprieve_late`}'${PS0-}; fi
    if [[ ${PS2-} != *__reprieve_continues* ]]; then PS2='${__reprieve_continues=}'${PS2-}; fi
}

__reprieve_on_prompt() {
    { local status=$?; local -; set +eux; } 2>/dev/null
    __reprieve_end_line
    if [[ $PATH != @INSTALLATION@/shims:* ]]; then . @INSTALLATION@/path.sh; fi
    if [[ ${PROMPT_COMMAND-} != *"$__reprieve_snippet" ]]; then __reprieve_come_last; fi
    # In older versions even an empty handler breaks a here-document.
    if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 502)) || [[ ! -o emacs && ! -o vi || $BASHOPTS != *promptvars* ]]; then
        __reprieve_hooked='' __reprieve_vetted=''
        if [[ ${PS0-} == *__reprieve_running* ]]; then PS0=${PS0#*'`}'} PS2=${PS2#'${__reprieve_continues=}'}; fi
        __reprieve_mark unhooked
        return "$status"
    fi
    __reprieve_hooked=1 __reprieve_expanded=''
    unset __reprieve_running __reprieve_continues __reprieve_vetted
    __reprieve_bind -x '"\e[901~": __reprieve_on_enter "$_"'
    __reprieve_bind -x '"\e[904~": __reprieve_load "$_"'
    __reprieve_bind '"\e[903~": history-expand-line' '"\e[905~": accept-line' \
        '"\C-m": "\e[901~\e[902~"' '"\C-j": "\e[901~\e[902~"' '"\C-o": "\e[901~\e[902~"'
    __reprieve_watch_prompts
    __reprieve_mark prompt
    return "$status"
}

# Adds to __reprieve_functions those that $1 may call, and those that they may. Each comes after a \2. It prints their names.
__reprieve_list_functions() {
    local __reprieve_name __reprieve_body
    for __reprieve_name in ${1//[^A-Za-z0-9_.:-]/ }; do
        if [[ $__reprieve_listed != *" $__reprieve_name "* ]] && declare -F -- "$__reprieve_name"; then
            __reprieve_listed+="$__reprieve_name "
            __reprieve_body=`declare -f -- "$__reprieve_name"`
            if ((${#__reprieve_body} < 16384 && ${#__reprieve_listed} < 400)); then
                __reprieve_functions+=$'\2'$__reprieve_body
                __reprieve_list_functions "$__reprieve_body"
            fi
        fi
    done
}

# Sets __reprieve_reply to what the engine says about the earlier lines ($2) and this one ($3).
__reprieve_ask() {
    local IFS=' ' __reprieve_known='' __reprieve_functions='' __reprieve_listed=' @SHIMMED@ ' __reprieve_name __reprieve_all=$2$3
    for __reprieve_name in "${!BASH_ALIASES[@]}"; do
        if shopt -q expand_aliases; then
            __reprieve_known+="alias ${__reprieve_name@Q}=${BASH_ALIASES[$__reprieve_name]@Q}"$'\n'
        fi
    done
    __reprieve_all=${__reprieve_all:0:8192}
    {
        __reprieve_list_functions "$__reprieve_all"
        for __reprieve_name in @SHIMMED@; do
            if declare -F "$__reprieve_name"; then __reprieve_known+=": function $__reprieve_name"$'\n'; fi
        done
    } >/dev/null
    __reprieve_all+=${__reprieve_functions:0:8192}
    if [[ $__reprieve_all == *'$'* ]]; then
        for __reprieve_name in ${__reprieve_all//[^A-Za-z0-9_]/ }; do
            if [[ $__reprieve_name == [A-Za-z]* && $__reprieve_name != IFS && -v $__reprieve_name ]]; then
                __reprieve_name+='[@]'
                __reprieve_known+=${!__reprieve_name@A}$'\n'
            fi
        done
    fi
    __reprieve_known+=$4$__reprieve_functions
    __reprieve_reply=`exec "$__reprieve" vet "$1" <<<"$__reprieve_known"$'\1'"$2"$'\1'"$3"`
}

__reprieve_on_enter() {
    { local -; set +eux; } 2>/dev/null
    # The body of a here-document is only collected.
    if [[ -v __reprieve_continues && -n ${__reprieve_awaited-} && $READLINE_LINE != *$'\n'* &&
        $READLINE_LINE != *($'\t')"$__reprieve_awaited"* ]]; then
        __reprieve_lines+=$READLINE_LINE$'\n'
        unset __reprieve_continues
        __reprieve_mark enter
        return
    fi
    local __reprieve_reply __reprieve_then=accept __reprieve_text=$READLINE_LINE __reprieve_state=''
    __reprieve_bind '"\e[902~": accept-line'
    if [[ ${PROMPT_COMMAND[*]-} != *__reprieve_prompt* ]]; then
        PROMPT_COMMAND=${PROMPT_COMMAND:+$PROMPT_COMMAND$'\n'}$__reprieve_snippet
        unset __reprieve_running
    fi
    if [[ -v __reprieve_continues ]]; then unset __reprieve_running; else __reprieve_lines=''; fi
    if [[ -n $__reprieve_hooked ]]; then unset __reprieve_vetted; fi
    if [[ -z $__reprieve_hooked || -v __reprieve_running || ! -x $__reprieve ]]; then
        __reprieve_mark enter
        return
    fi
    # Bash expands history line by line, and may only show the result. Just the plainest case can be done ahead of it.
    if [[ -o histexpand && -z $__reprieve_expanded ]]; then
        if [[ -z $__reprieve_lines && $READLINE_LINE == @(*\!*|^*) && $READLINE_LINE != *@($'\n'|:p)* && $BASHOPTS != *histverify* ]]; then
            __reprieve_expanded=1
            __reprieve_bind '"\e[902~": "\e[903~\e[901~\e[902~"'
            __reprieve_mark enter
            return
        fi
        __reprieve_state+=$': expands history\n'
    fi
    __reprieve_expanded=''
    unset __reprieve_continues
    if [[ ${IFS-$' \t\n'} != $' \t\n' ]]; then __reprieve_state+=$'IFS=:\n'; fi
    if [[ -o noglob || -n ${GLOBIGNORE-} || $BASHOPTS == *@(dot|null|nocase)glob* || $BASHOPTS == *globstar* ]]; then
        __reprieve_state+=$'shopt -s dotglob\n'
    fi
    if [[ $BASHOPTS == *autocd* ]]; then __reprieve_state+=$'shopt -s autocd\n'; fi
    if [[ -n ${CDPATH-} ]]; then __reprieve_state+=$'CDPATH=:\n'; fi
    # Bash drops a line whose history it cannot expand, and prompts again without a word to us.
    __reprieve_end_line
    __reprieve_watch_prompts
    __reprieve_ask bash "$__reprieve_lines" "$READLINE_LINE" "$__reprieve_state"
    eval "${__reprieve_reply:-__reprieve_then=replay __reprieve_text='(echo reprieve failed, so that command was not run >&2; exit 126)'}"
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
    READLINE_LINE=$__reprieve_replay __reprieve_open=$__reprieve_opens __reprieve_vetted=''
    __reprieve_bind '"\e[902~": accept-line'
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

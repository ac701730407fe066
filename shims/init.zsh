# Start-up for an interactive zsh, read as the .zshenv of a ZDOTDIR of ours. It hands back to the user's own files,
# and installs the line-editor hook at each prompt, after they have all been read.
if [[ -n ${REPRIEVE_ENV-} ]]; then ZDOTDIR=$REPRIEVE_ENV; else unset ZDOTDIR; fi
if [[ ${REPRIEVE_RC-} == none ]]; then
    unsetopt rcs
elif [[ -r ${ZDOTDIR:-$HOME}/.zshenv ]]; then
    . "${ZDOTDIR:-$HOME}/.zshenv"
fi
unset REPRIEVE_ENV REPRIEVE_RC

__reprieve_mark() {
    [[ $TTY != "${REPRIEVE_TTY-}" ]] || printf '\e]7717;%s;%s;%s\a' "${REPRIEVE_MARK-}" "$1" $$ >"$TTY"
}

# Adds to __reprieve_functions those that $1 may call, and those that they may. Each comes after a \2.
__reprieve_list_functions() {
    local __reprieve_name
    for __reprieve_name in ${(us: :)${1//[^A-Za-z0-9_.:-]/ }}; do
        (( $+functions[$__reprieve_name] )) && [[ $__reprieve_listed != *" $__reprieve_name "* ]] || continue
        __reprieve_listed+="$__reprieve_name "
        (( $#functions[$__reprieve_name] < 16384 && $#__reprieve_listed < 400 )) || continue
        __reprieve_functions+=$'\2'"$__reprieve_name() {"$'\n'$functions[$__reprieve_name]$'\n}'
        __reprieve_list_functions $functions[$__reprieve_name]
    done
}

__reprieve_on_enter() {
    local __reprieve_known= __reprieve_name= __reprieve_history=
    if [[ -o banghist ]]; then __reprieve_history=expands; fi
    if [[ -o banghist && -o histverify ]]; then __reprieve_history=shows; fi
    for __reprieve_name in globdots extendedglob nullglob kshglob globsubst nocaseglob noglob autocd interactivecomments; do
        if [[ -o $__reprieve_name ]]; then __reprieve_known+="setopt $__reprieve_name"$'\n'; fi
    done
    emulate -L zsh
    [[ $CONTEXT == (start|cont) && -x @INSTALLATION@/calls/reprieve ]] || return 0
    if [[ -n $__reprieve_replay ]]; then
        __reprieve_replay=
        return 0
    fi
    # The body of a here-document is vetted with its last line.
    if [[ -n $PREBUFFER && -n $__reprieve_awaited && $BUFFER != *$'\n'* && ${BUFFER//$'\t'} != "$__reprieve_awaited"* ]]; then
        return 0
    fi
    # zsh expands history line by line, and may only show the result. Just the plainest case can be done ahead of it.
    if [[ $__reprieve_history == expands && -z $PREBUFFER && $BUFFER != *($'\n'|:p)* ]]; then
        zle .expand-history
    elif [[ -n $__reprieve_history ]]; then
        __reprieve_known+=$': expands history\n'
    fi
    __reprieve_end_line
    local __reprieve_lines __reprieve_vetted __reprieve_then=accept __reprieve_text=$BUFFER __reprieve_all=$PREBUFFER$BUFFER
    local __reprieve_functions= __reprieve_listed=' @SHIMMED@ '
    __reprieve_all=${__reprieve_all[1,8192]}
    __reprieve_list_functions $__reprieve_all
    __reprieve_all+=${__reprieve_functions[1,8192]}
    for __reprieve_name in ${(k)aliases}; do
        __reprieve_known+="alias ${(qq)__reprieve_name}=${(qq)aliases[$__reprieve_name]}"$'\n'
    done
    for __reprieve_name in ${(k)galiases}; do
        __reprieve_known+="alias -g ${(qq)__reprieve_name}=${(qq)galiases[$__reprieve_name]}"$'\n'
    done
    for __reprieve_name in @SHIMMED@; do
        (( ! $+functions[$__reprieve_name] && ! $+builtins[$__reprieve_name] )) || __reprieve_known+=": function $__reprieve_name"$'\n'
    done
    [[ -z $CDPATH ]] || __reprieve_known+=$'CDPATH=:\n'
    for __reprieve_name in ${(us: :)${__reprieve_all//[^A-Za-z0-9_]/ }}; do
        if [[ $__reprieve_name == [A-Za-z]* && ${parameters[$__reprieve_name]-} == scalar* ]]; then
            __reprieve_known+="$__reprieve_name=${(qq)${(P)__reprieve_name}}"$'\n'
        fi
    done
    local __reprieve_reply=$(@INSTALLATION@/calls/reprieve vet zsh <<<"$__reprieve_known$__reprieve_functions"$'\1'"$PREBUFFER"$'\1'"$BUFFER")
    eval "${__reprieve_reply:-__reprieve_then=replay __reprieve_text='(echo reprieve failed, so that command was not run >&2; exit 126)'}"
    [[ -z $__reprieve_lines ]] || __reprieve_mark more
    if [[ $__reprieve_then == replay ]]; then
        # An earlier line changed: drop the construct, and submit all of it again at a fresh prompt.
        __reprieve_replay=$__reprieve_text
        zle .send-break
    else
        BUFFER=$__reprieve_text
    fi
}

__reprieve_on_line() {
    if [[ -n $__reprieve_replay ]]; then
        BUFFER=$__reprieve_replay
        zle .accept-line
    fi
}

__reprieve_end_line() {
    if [[ -n $__reprieve_open && -z $__reprieve_replay ]]; then
        __reprieve_open=
        @INSTALLATION@/calls/reprieve ended
    fi
}

__reprieve_on_prompt() {
    __reprieve_end_line
    . @INSTALLATION@/path.sh
    if [[ -o zle ]]; then
        zmodload zsh/zle zsh/parameter
        autoload -Uz add-zle-hook-widget
        add-zle-hook-widget line-finish __reprieve_on_enter
        add-zle-hook-widget line-init __reprieve_on_line
        __reprieve_mark prompt
    else
        __reprieve_mark unhooked
    fi
}

typeset -g __reprieve_replay= __reprieve_open= __reprieve_awaited=
precmd_functions+=(__reprieve_on_prompt)

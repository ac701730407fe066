# shellcheck shell=bash disable=SC1090,SC1091,SC2016,SC2154
# Start-up for an interactive bash. It is read as ENV under --posix, which unlike --rcfile also serves a login
# shell, and it does what bash would have done before it loads the hook.
set +o posix
shopt -u inherit_errexit 2>/dev/null
if [[ -n ${REPRIEVE_ENV-} ]]; then ENV=$REPRIEVE_ENV; else unset ENV; fi
if [[ ${HISTFILE-} == "$HOME/.sh_history" ]]; then HISTFILE=$HOME/.bash_history; fi
__reprieve_rc=${REPRIEVE_RC-}
unset REPRIEVE_ENV REPRIEVE_RC

if [[ $__reprieve_rc == none ]]; then
    :
elif shopt -q login_shell; then
    if [[ -r /etc/profile ]]; then . /etc/profile; fi
    for __reprieve_rc in ~/.bash_profile ~/.bash_login ~/.profile; do
        if [[ -r $__reprieve_rc ]]; then
            . "$__reprieve_rc"
            break
        fi
    done
else
    if [[ -r /etc/bash.bashrc ]]; then . /etc/bash.bashrc; fi
    if [[ -r ${__reprieve_rc:=$HOME/.bashrc} ]]; then . "$__reprieve_rc"; fi
fi
unset __reprieve_rc
. @INSTALLATION@/path.sh

# Exported, so that a nested bash loads the hook too. The `&& :` keeps `$?` without tripping `set -e`.
export REPRIEVE_HOOK=@INSTALLATION@/prompt.bash
export PROMPT_COMMAND=${PROMPT_COMMAND:+$PROMPT_COMMAND$'\n'}'${__reprieve_prompt-. "${REPRIEVE_HOOK:-/dev/null}"} && :'

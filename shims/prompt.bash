# shellcheck shell=bash disable=SC1091,SC2034
# Read at a bash's first prompt. One older than 4.4, such as a Mac's, cannot parse the hook and is left to the proxy.
__reprieve_status=$?
if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 404)); then
    . @INSTALLATION@/hook.bash
else
    __reprieve_prompt=:
    return "$__reprieve_status"
fi

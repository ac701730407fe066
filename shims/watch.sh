# shellcheck shell=bash
# Read by a client's shell before each command: has that shell start itself again, under the watch.
__reprieve_program=@INSTALLATION@/calls/reprieve
if [ -z "${REPRIEVE_WATCH-}" ] && [ -x "$__reprieve_program" ]; then
    if [ -n "${BASH_EXECUTION_STRING-}" ]; then
        export REPRIEVE_WATCH=1
        shopt -q login_shell && exec "$__reprieve_program" watched "$BASH" -lc "$BASH_EXECUTION_STRING" "$0" "$@"
        exec "$__reprieve_program" watched "$BASH" -c "$BASH_EXECUTION_STRING" "$0" "$@"
    elif [ -n "${ZSH_EXECUTION_STRING-}" ]; then
        export REPRIEVE_WATCH=1
        exec "$__reprieve_program" watched zsh -c "$ZSH_EXECUTION_STRING"
    fi
fi
unset __reprieve_program
# shellcheck source=/dev/null
. @INSTALLATION@/path.sh

# shellcheck shell=sh
# Puts reprieve's shims first on PATH, once, and those of the tools next.
__reprieve_shims=@INSTALLATION@/tools
for __reprieve_shims in "${REPRIEVE_TOOL_SHIMS:-$__reprieve_shims}" @INSTALLATION@/shims; do
    case $PATH in
        "$__reprieve_shims":* | @INSTALLATION@/shims:"$__reprieve_shims":*) ;;
        *:"$__reprieve_shims":*) PATH=$__reprieve_shims:${PATH%%:"$__reprieve_shims":*}:${PATH#*:"$__reprieve_shims":} ;;
        *) PATH=$__reprieve_shims:$PATH ;;
    esac
done
export PATH
unset __reprieve_shims

# Codex has each command's shell read this file.
if [ -n "${CODEX_THREAD_ID-}" ] && [ -z "${REPRIEVE_TRACE-}" ]; then
    __reprieve_trace=@TRACED@/${CODEX_SESSION_ID:-$CODEX_THREAD_ID}
    # shellcheck source=/dev/null
    . @INSTALLATION@/trace.sh
fi

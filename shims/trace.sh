# shellcheck shell=sh
# Puts the trace into the environment. The file that $__reprieve_trace names has the library and the helper's folder.
if { read -r __reprieve_library && read -r __reprieve_helper; } 2>/dev/null <"${__reprieve_trace-}" && [ -r "$__reprieve_library" ]; then
    export REPRIEVE_TRACE="$__reprieve_helper"
    case :${LD_PRELOAD-}: in
        *:"$__reprieve_library":*) ;;
        *) export LD_PRELOAD="${LD_PRELOAD:+$LD_PRELOAD:}$__reprieve_library" ASAN_OPTIONS="verify_asan_link_order=0${ASAN_OPTIONS:+:$ASAN_OPTIONS}" ;;
    esac
fi
unset __reprieve_trace __reprieve_library __reprieve_helper

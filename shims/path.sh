# shellcheck shell=sh
# Puts reprieve's shims first on PATH, once.
__reprieve_shims=@INSTALLATION@/shims
case $PATH in
"$__reprieve_shims":*) ;;
*:"$__reprieve_shims":*) PATH=$__reprieve_shims:${PATH%%:"$__reprieve_shims":*}:${PATH#*:"$__reprieve_shims":} ;;
*) PATH=$__reprieve_shims:$PATH ;;
esac
export PATH
unset __reprieve_shims

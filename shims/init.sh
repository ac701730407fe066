# shellcheck shell=sh disable=SC1090,SC1091
# Start-up for an interactive sh, which reads this file after its profile.
if [ -n "${REPRIEVE_ENV-}" ]; then
    ENV=$REPRIEVE_ENV
    if [ -r "$ENV" ]; then . "$ENV"; fi
else
    unset ENV
fi
unset REPRIEVE_ENV REPRIEVE_RC
. @INSTALLATION@/path.sh

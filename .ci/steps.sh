# shellcheck shell=bash
# Runs and times the steps of .ci/run. A failed step is recorded, and the next step still runs.

logs=$(mktemp -d)
touch "$logs/summary"
background=''
trap '[[ -z $background ]] || kill -- "-$background" 2>/dev/null; rm -rf "$logs"' EXIT

clock() { printf '%d:%02d' $(($1 / 60)) $(($1 % 60)); }

# step NAME COMMAND...: runs a command or a function, and records its result and time.
step() {
    local started=$SECONDS status result=ok
    printf '\n==> %s\n' "$1"
    # Catch the status with `set +e`, not with `if` or `||`: under those, bash ignores `set -e` in
    # the subshell, and a function would continue after its first failed command.
    set +e
    (
        set -e
        "${@:2}"
    )
    status=$?
    set -e
    ((status == 0)) || result=FAILED
    printf '%-6s %5s  %s (from %s)\n' "$result" "$(clock $((SECONDS - started)))" "$1" \
        "$(clock "$started")" | tee -a "$logs/summary"
}

# in_background FUNCTION: starts a function's steps beside the steps that follow. Their output is
# held until `join_background`. Only one such function may run at a time.
in_background() {
    # Job control gives the function a process group, so that the exit trap can stop all of it.
    set -m
    "$1" </dev/null &>"$logs/background" &
    background=$!
    set +m
}

join_background() {
    wait "$background" || echo "FAILED        the background steps were cut short" >>"$logs/summary"
    background=''
    cat "$logs/background"
}

# Succeeds unless one of the named steps has failed.
none_failed() {
    local name
    for name; do
        if grep -q "^FAILED .*  $name (from" "$logs/summary"; then return 1; fi
    done
}

# Prints every step's result and time, and fails if any step has failed.
summarize() {
    printf '\n==> Summary, after %s\n' "$(clock "$SECONDS")"
    cat "$logs/summary"
    ! grep -q '^FAILED' "$logs/summary"
}

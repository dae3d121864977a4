# What .ci/run and .ci/full share. Both source it first.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
target=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}")
export PIP_DISABLE_PIP_VERSION_CHECK=1

step() {
    printf '\n== %s (at %d s)\n' "$*" "$SECONDS"
    "$@"
}

# Makes or updates the Python environment in the folder $1, with the requirements in the file $2.
# Further arguments go to pip.
environment() {
    [[ -x $1/bin/pip ]] || step python3 -m venv "$1"
    step "$1/bin/pip" install --quiet --requirement "$2" "${@:3}"
}

passed() {
    printf '\nAll checks passed in %d s.\n' "$SECONDS"
}

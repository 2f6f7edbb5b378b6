#!/bin/bash
# Checks that the self-test passes from `make wheels`, with only the packages of image.txt and no network.
#
#   offline/check.sh FOLDER [the self-test's flags]
#
# It builds the image in FOLDER/image, which takes several GB and a network, and reuses it on later runs.
# It needs `unshare` and `ip`. PYTHON names a Python 3.12, and is python3.12 by default.
set -euo pipefail

folder=$(realpath -m "${1:?give a folder for the environment}")
shift
cd "$(dirname "$0")/.."
if ! compgen -G 'wheels/*.whl' >/dev/null; then
    echo "There are no wheels. Run 'make wheels' first." >&2
    exit 2
fi
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
python=$folder/image/bin/python

if ! cmp -s offline/image.txt "$folder/image/image.txt"; then
    "${PYTHON:-python3.12}" -m venv --clear "$folder/image"
    "$python" -m pip install --quiet --no-compile --requirement offline/image.txt
    cp offline/image.txt "$folder/image/"
fi

# Runs a command in a new network namespace, which holds only loopback.
offline() {
    unshare --map-root-user --net bash -ec 'ip link set lo up; exec "$@"' -- "$@"
}

# The wheels go beside the image, so that a later run cannot pass on what this one installed.
added=$(mktemp --directory --tmpdir="$folder")
trap 'rm -rf "$added"' EXIT
offline "$python" -m pip install --quiet --no-index --no-deps --no-compile --target "$added" wheels/*.whl
export PYTHONPATH=$added PATH=$folder/image/bin:$PATH
offline "$python" -m pip check
offline "$python" -m sopo selftest "$@"

#!/usr/bin/env bash
# Build the image for docker.sh. Arguments go to the build, such as: --build-arg BASE=my-debian
set -euo pipefail

engine=${CONTAINER_ENGINE:-$(command -v docker || command -v podman)} || {
    echo "Neither docker nor podman is installed." >&2
    exit 2
}

exec "$engine" build --tag "${POLYGLOT_IMAGE:-polyglot-harness}" "$@" "$(dirname "$0")"

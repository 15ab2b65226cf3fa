#!/usr/bin/env bash
# Open a shell in the image, or run the arguments there. See docs/docker.md.
set -euo pipefail

engine=${CONTAINER_ENGINE:-$(command -v docker || command -v podman)} || {
    echo "Neither docker nor podman is installed." >&2
    exit 2
}
image=${POLYGLOT_IMAGE:-polyglot-harness}
# Otherwise the engine would pull whatever a registry has under that name.
"$engine" image inspect "$image" >/dev/null || {
    echo "Could not find the image $image. Build it with ./docker_build.sh." >&2
    exit 2
}

unset CDPATH
checkout=$(cd "$(dirname "$0")" && pwd)
benchmarks=${AIDER_BENCHMARK_DIR:-$checkout/tmp.benchmarks}
mkdir -p "$benchmarks"
benchmarks=$(cd "$benchmarks" && pwd)

options=(
    --rm --interactive
    --memory 12g --memory-swap 12g --pids-limit 32768
    # z relabels for SELinux, and does nothing elsewhere.
    --volume "$checkout:/harness:z"
    --volume "$benchmarks:/benchmarks:z"
    --volume "${POLYGLOT_VOLUME:-polyglot-harness}:/cache"
    --env AIDER_DOCKER=1 --env AIDER_BENCHMARK_DIR=/benchmarks
)
if [[ -t 0 && -t 1 ]]; then
    options+=(--tty)
fi

# A model server that listens only on 127.0.0.1 is out of reach of any other network.
# On macOS the engine itself provides host.docker.internal.
if [[ $(uname) == Linux ]]; then
    host='host-gateway'
    if [[ $("$engine" --version) == podman* ]]; then
        host=127.0.0.1
    fi
    options+=(--network host --add-host "host.docker.internal:$host")
fi

# By name only: the engine reads each value from its environment, so none shows in a process list.
for name in $(compgen -e); do
    case $name in
    *_API_KEY | *_API_TOKEN | *_AUTH_TOKEN | *_API_BASE | *_BASE_URL | *_API_VERSION | \
        AWS_ACCESS_KEY_ID | AWS_SECRET_ACCESS_KEY | AWS_SESSION_TOKEN | AWS_BEARER_TOKEN_BEDROCK | AWS_REGION* | \
        AZURE_AD_TOKEN | VERTEXAI_* | OPENAI_ORGANIZATION | HF_TOKEN | POLYGLOT_SANDBOX)
        options+=(--env "$name")
        ;;
    esac
done

# The folders that these options name may be anywhere. Each is mounted read-only, and given by its full path.
command=()
previous=''
for word in "${@:-bash}"; do
    case $word in
    --from-git=* | --agent-files=* | --agent-home=*)
        command+=("${previous:=${word%%=*}}")
        word=${word#*=}
        ;;
    esac
    if [[ $previous && $word != none && -d $word ]]; then
        word=$(cd "$word" && pwd -P)
        [[ " ${options[*]} " == *" $word:$word:ro "* ]] || options+=(--volume "$word:$word:ro")
    fi
    command+=("$word")
    case $word in
    --from-git | --agent-files | --agent-home) previous=$word ;;
    *) previous='' ;;
    esac
done

# The harness is root in the container, so that it can give each test a uid of its own.
# Afterwards, what it wrote goes to the owner of the mounted directory.
# shellcheck disable=SC2016 # expanded in the container
run_then_hand_back='
    trap : INT TERM HUP
    mkdir -p "$NPM_CONFIG_PREFIX/lib" # npx fails without it
    "$@"
    status=$?
    for mount in /benchmarks /harness; do
        [ -O "$mount" ] || chown -hR --from=0 --reference="$mount" "$mount"
    done
    exit "$status"'

exec "$engine" run "${options[@]}" "$image" bash -c "$run_then_hand_back" docker.sh "${command[@]}"

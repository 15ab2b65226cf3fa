# The six toolchains and the harness's dependencies. The harness itself is mounted by docker.sh.
ARG BASE=debian:bookworm-slim
FROM ${BASE}

# The Debian release pins these: g++ 12, CMake 3.25, Catch2 2.13, Boost 1.74 and Python 3.11.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates catch2 cmake g++ git libboost-date-time-dev libtbb-dev make mold python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && git config --system safe.directory '*'

# conda-forge builds the other four for amd64 and arm64. Only their own programs go on the PATH.
ARG TOOLCHAINS="go-nocgo==1.21.5 openjdk==21.0.10 maven==3.9.16 nodejs==20.20.2 rust==1.95.0"
RUN python3 -m venv /tmp/installer \
    && /tmp/installer/bin/pip install --no-cache-dir py-rattler==0.30.0 \
    && XDG_CACHE_HOME=/tmp/installer/cache /tmp/installer/bin/python -c "import asyncio, rattler, sys; \
machine = rattler.VirtualPackage.detect(); \
packages = asyncio.run(rattler.solve(['conda-forge'], sys.argv[1:], virtual_packages=machine)); \
asyncio.run(rattler.install(packages, '/usr/local/toolchains', show_progress=False))" ${TOOLCHAINS} \
    && rm -rf /tmp/installer \
    && for program in go gofmt java javac jar mvn node npm npx cargo rustc rustdoc; do \
        test -x "/usr/local/toolchains/bin/$program" \
        && ln -s "/usr/local/toolchains/bin/$program" /usr/local/bin/ || exit 1; \
    done

# uv builds a Python repository's environment, and installs agents.
RUN python3 -m venv /tmp/installer \
    && /tmp/installer/bin/pip install --no-cache-dir uv==0.13.15 \
    && mv /tmp/installer/bin/uv /tmp/installer/bin/uvx /usr/local/bin/ \
    && rm -rf /tmp/installer

COPY constraints.txt /usr/local/venv/constraints.txt
RUN python3 -m venv /usr/local/venv \
    && /usr/local/venv/bin/pip install --no-cache-dir --requirement /usr/local/venv/constraints.txt

# Agents that are installed with npm or uv stay in the volume.
ENV PATH=/usr/local/venv/bin:$PATH:/cache/agents/bin \
    NPM_CONFIG_PREFIX=/cache/agents \
    UV_TOOL_BIN_DIR=/cache/agents/bin \
    UV_TOOL_DIR=/cache/agents/tools \
    UV_PYTHON_INSTALL_DIR=/cache/agents/python \
    LANG=C.UTF-8 \
    POLYGLOT_CACHE_DIR=/cache/prepared \
    HISTFILE=/cache/bash_history \
    PROMPT_COMMAND="history -a"
WORKDIR /harness
# -g passes a signal to the whole process group, as a terminal would.
ENTRYPOINT ["tini", "-g", "--"]
CMD ["bash"]

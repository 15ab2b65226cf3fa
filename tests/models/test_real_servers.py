"""Opt-in: real servers, in a namespace with no network but loopback.

POLYGLOT_SLOW_TESTS=1 runs nginx. POLYGLOT_GGUF names a small chat model, for llama-server and ollama.
They have passed with nginx 1.31.1, llama.cpp build 9222, Ollama 0.24.0 and HuggingFaceTB/SmolLM2-135M-Instruct.
"""

import os
import re
import select
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress

import httpx
import pytest

from loopback import Answer, LoopbackModel, in_turn
from netns import loopback_only
from polyglot_harness.runs.rundir import load_run
from support import answering, make_set, need, record_of, wait_until

PORT = 8080  # nothing else is in the namespace
URL = f"http://127.0.0.1:{PORT}"
GGUF = os.environ.get("POLYGLOT_GGUF")
with_a_model = pytest.mark.skipif(not GGUF, reason="set POLYGLOT_GGUF to a small chat model")
NGINX = """\
user root; daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass {model}; proxy_http_version 1.1; proxy_buffering off; proxy_read_timeout 2s; }}
    }}
}}
"""


@pytest.fixture
def only_own_servers():
    """The namespace sees to that."""


@contextmanager
def serving(argv, ready_at, tmp_path, **environment):
    def is_ready():
        with suppress(httpx.TransportError):
            return httpx.get(URL + ready_at).status_code != 503

    need(argv[0])
    with (tmp_path / "server.log").open("w") as log:
        process = subprocess.Popen(map(str, argv), stdout=log, stderr=log, env=os.environ | environment)
    try:
        wait_until(is_ready, process)
        yield
    finally:
        process.terminate()
        process.wait()


@contextmanager
def tapped():
    """A relay to the server that keeps all that the server says."""
    said = []

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", PORT)) as server, suppress(ConnectionError):
                while data := (source := select.select([server, self.request], [], [])[0][0]).recv(65536):
                    if source is server:
                        said.append(data)
                    (self.request if source is server else server).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{relay.server_address[1]}", said
        finally:
            relay.shutdown()


def run_the_samples(cli, benchmark_dir, model, path, count_names, *flags):
    with tapped() as (url, said):
        done = cli(
            "real", "--demo", "--model", model, "--api-base", url + path, "--max-tokens", 96, "--tries", 1, *flags
        )
        print(done.stderr)
        record = record_of(cli("real", "--cont"))  # five replies in a row may have been cut
    print(record)
    counts = [sum(map(int, re.findall(rb'"%b":(\d+)' % name, b"".join(said)))) for name in count_names]
    assert [record["prompt_tokens"], record["completion_tokens"]] == counts
    assert (record["test_cases"], record["errored_cases"], record["provider_errors"]) == (5, 0, 0)
    assert "estimated_calls" not in record
    assert "server had cut" not in str(record.get("caveats"))
    assert all(result.usage.streamed_calls for result in load_run(next(benchmark_dir.glob("*--real"))).results.values())


@pytest.mark.slow
@loopback_only
def test_a_slow_model_behind_nginx_passes_only_if_it_is_streamed(cli, tmp_path):
    with LoopbackModel(in_turn(Answer(answering(42), seconds=10, chunk_size=2))) as model:
        (tmp_path / "nginx.conf").write_text(NGINX.format(port=PORT, model=model.url))
        with serving(["nginx", "-p", tmp_path, "-e", "stderr", "-c", "nginx.conf"], "/", tmp_path):
            flags = ["--model", "openai/local", "--api-base", URL, "--exercises-dir", make_set(tmp_path / "set", ["e"])]
            assert record_of(cli("streamed", *flags))["pass_rate_1"] == 100
            assert len(model.requests) == 1
            whole = cli("whole", *flags, "--no-stream", "--outage-limit", 3)
    print(whole.stderr)
    assert whole.exit_code == 1
    assert "HTTP 504" in " ".join(whole.stderr.split())


@with_a_model
@loopback_only
def test_llama_cpp(cli, tmp_path, benchmark_dir):
    with serving(["llama-server", "-m", GGUF, "-c", 4096, "-t", 1, "--port", PORT], "/health", tmp_path):
        run_the_samples(cli, benchmark_dir, "openai/small", "/v1", [b"prompt_tokens", b"completion_tokens"])


@with_a_model
@loopback_only
def test_ollama(cli, tmp_path, benchmark_dir):
    environment = {"OLLAMA_HOST": URL, "HOME": str(tmp_path), "OLLAMA_MODELS": str(tmp_path / "models")}
    (tmp_path / "Modelfile").write_text(f"FROM {GGUF}\nPARAMETER num_thread 1\n")
    long = make_set(tmp_path / "set", ["long"])
    task = "Make `answer` return 42. " + " ".join(f"Rule {number} does not apply." for number in range(400))
    next(long.rglob("instructions.md")).write_text(task)
    with serving(["ollama", "serve"], "/", tmp_path, **environment):
        subprocess.run(["ollama", "create", "small"], env=os.environ | environment, check=True, capture_output=True)
        counts = [b"prompt_eval_count", b"eval_count"]
        run_the_samples(cli, benchmark_dir, "ollama_chat/small", "", counts, "--num-ctx", 4096)
        flags = ["--exercises-dir", long, "--api-base", URL, "--num-ctx", 512, "--max-tokens", 8, "--tries", 1]
        record = record_of(cli("cut", "--model", "ollama_chat/small", *flags))
    print(record["prompt_tokens"], record["caveats"])
    assert any("a prompt that the server had cut" in caveat for caveat in record["caveats"])

"""What reaches the provider, what is refused beforehand, and what a call costs."""

import base64
from dataclasses import replace

import pytest
from model_rig import ANTHROPIC, BEDROCK, GEMINI, OPENAI, Invocation, configured

from loopback import Answer, LoopbackModel, in_turn
from polyglot_harness.control import Limits
from polyglot_harness.errors import BadInput, RunStopped
from polyglot_harness.models.litellm import load_litellm
from polyglot_harness.models.litellm.route import check_model
from polyglot_harness.records import Reply

ABSENT = None


def asked(tmp_path, name, response="Hi", settings_file=None, **flags):
    with LoopbackModel(in_turn(response)) as server:
        ask = Invocation(tmp_path, configured(name, settings_file, api_base=server.url, **flags)).open()
        return ask(), ask.log, server


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        (OPENAI, {}, {"temperature": 0, "max_tokens": ABSENT}),
        (OPENAI, {"temperature": 0.6, "max_tokens": 99}, {"temperature": 0.6, "max_tokens": 99}),
        (OPENAI, {"reasoning_effort": "High"}, {"reasoning_effort": "high"}),
        ("openai/gpt-4o", {"reasoning_effort": "low"}, {"reasoning_effort": "low"}),
        ("openai/o3", {"reasoning_effort": "low"}, {"reasoning_effort": "low", "temperature": ABSENT}),
        ("hosted_vllm/local", {"reasoning_effort": "low"}, {"reasoning_effort": "low", "temperature": 0}),
        ("lm_studio/local", {"reasoning_effort": "low"}, {"reasoning_effort": "low"}),
        ("azure/my-deployment", {"reasoning_effort": "low"}, {"reasoning_effort": "low"}),
        (
            "hosted_vllm/local",
            {"thinking_tokens": "0"},
            {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}},
        ),
        ("together_ai/Qwen/Qwen2.5-72B-Instruct", {}, {"max_tokens": 16384}),
        ("together_ai/Qwen/Qwen2.5-72B-Instruct", {"max_tokens": "1k"}, {"max_tokens": 1024}),
        ("fireworks_ai/accounts/fireworks/models/qwen2p5-72b-instruct", {}, {"max_tokens": 16384}),
        (BEDROCK, {}, {"inferenceConfig": {"maxTokens": 10000, "temperature": 0}}),
        ("openrouter/a/b", {"thinking_tokens": "2k"}, {"reasoning": {"max_tokens": 2048}}),
        (ANTHROPIC, {"max_tokens": 99}, {"temperature": 0, "max_tokens": 99}),
        (ANTHROPIC, {"thinking_tokens": "0"}, {"temperature": 0}),
        (
            ANTHROPIC,
            {"thinking_tokens": "8k"},
            {"thinking": {"type": "enabled", "budget_tokens": 8192}, "temperature": ABSENT, "max_tokens": 64000},
        ),
    ],
)
def test_options_reach_the_server_and_are_recorded_as_sent(tmp_path, hosted, name, flags, expected):
    _, log, server = asked(tmp_path, name, **flags)
    (request,) = server.requests
    assert {key: request.get(key) for key in expected} == expected
    assert log.details["parameters"] == {key: request[key] for key in request if key not in ("messages", "system")}


def test_num_ctx_reaches_ollama(tmp_path):
    reply, log, server = asked(tmp_path, "ollama_chat/small", Answer("Hi", finish="length"), num_ctx=8192)
    assert server.requests[0]["options"] == {"temperature": 0, "num_ctx": 8192}
    assert reply == Reply("Hi", exhausted=True)
    assert log.usage.completion_tokens == server.completion_tokens


def test_a_files_credentials_are_sent_but_never_saved(tmp_path):
    path = tmp_path / "models.yml"
    path.write_text(f"""\
- name: {OPENAI}
  extra_params:
    api_key: made-up-key-in-a-file
    top_k: 20
    extra_headers: {{X-Auth: made-up-header-in-a-file, X-Title: bench}}
""")
    _, log, server = asked(tmp_path, OPENAI, "Your key is made-up-key-in-a-file", path)
    headers = server.headers[0]
    assert (headers["authorization"], headers["x-auth"]) == ("Bearer made-up-key-in-a-file", "made-up-header-in-a-file")
    assert (headers["x-title"], server.requests[0]["top_k"], log.details["parameters"]["top_k"]) == ("bench", 20, 20)
    assert not any("made-up" in saved.read_text() for saved in log.folder.iterdir())


def test_a_login_in_a_files_url_is_sent(tmp_path):
    with LoopbackModel(in_turn("Hi")) as server:
        url = server.url.replace("//", "//me:made-up-password@")
        (tmp_path / "models.yml").write_text(f"- name: {OPENAI}\n  extra_params: {{api_base: '{url}'}}")
        Invocation(tmp_path, configured(OPENAI, tmp_path / "models.yml")).open()()
    assert base64.b64decode(server.headers[0]["authorization"].split()[1]) == b"me:made-up-password"


def test_cache_control_marks_the_system_prompt(tmp_path):
    (tmp_path / "models.yml").write_text(f"- name: {ANTHROPIC}\n  cache_control: true")
    _, _, server = asked(tmp_path, ANTHROPIC, settings_file=tmp_path / "models.yml")
    assert server.requests[0]["system"][0]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize("name", [OPENAI, ANTHROPIC])
def test_reasoning_comes_apart_from_the_text(tmp_path, name):
    assert asked(tmp_path, name, Answer("Hi", reasoning="Hmm"))[0] == Reply("Hi", "Hmm")
    assert asked(tmp_path / "other", name, Answer(None, reasoning="Hmm"))[0] == Reply("", "Hmm")


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("antropic/claude-sonnet-4-5", {}, "Did you mean anthropic/claude-sonnet-4-5?"),
        ("grok3", {}, "is retired"),
        ("gtp-4o", {}, "Did you mean gpt-4o?"),
        ("my-model", {"api_base": "http://127.0.0.1:1"}, "name it openai/my-model"),
        ("gemini/gemini-2.5-pro", {}, "GEMINI_API_KEY"),
        ("gpt-4o", {"reasoning_effort": "high"}, "reasoning_effort"),
        ("gpt-4o", {"thinking_tokens": "8k"}, "thinking"),
        (
            "gemini/gemini-3.5-flash",
            {"thinking_tokens": "0", "api_base": "https://models.test"},
            "cannot stop thinking",
        ),
        ("gemini/gemini-2.5-pro", {"thinking_tokens": "0", "api_base": "https://models.test"}, "cannot stop"),
        ("anthropic/claude-opus-5-5", {"thinking_tokens": "0"}, "cannot stop thinking"),
        ("o3", {"temperature": 0.5}, "temperature"),
        ("deepseek/deepseek-reasoner", {"thinking_tokens": "8k"}, "takes no --thinking-tokens"),
        (ANTHROPIC, {"thinking_tokens": "8k", "reasoning_effort": "low"}, "--"),
    ],
)
def test_what_cannot_work_is_refused_free_of_charge(monkeypatch, capfd, name, flags, message):
    for provider in ("OPENAI", "DEEPSEEK", "ANTHROPIC"):
        monkeypatch.setenv(f"{provider}_API_KEY", "unused")
    with pytest.raises(BadInput) as error:
        check_model(configured(name, **flags), Limits())
    assert message in str(error.value)
    assert "\n" not in str(error.value)
    assert "drop_params" not in str(error.value)
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize(
    ("name", "flags", "phrases"),
    [
        ("claude-sonnet-4-6", {}, []),
        ("r1", {}, ["deepseek-reasoner was retired on 2026-07-24"]),
        ("deepseek", {}, []),
        ("gemini", {}, []),
        (OPENAI, {"api_base": "http://localhost:1", "num_ctx": 8192}, ["price", "--num-ctx is not sent"]),
        ("mistral/mistral-small-latest", {"reasoning_effort": "low"}, ["no effort of low, so high is sent"]),
        ("gemini/gemini-3.1-pro-preview", {"reasoning_effort": "none"}, ["no effort of none, so low is sent"]),
        ("together_ai/unlisted", {}, ["price", "--max-tokens"]),
        ("gpt-5.4", {"reasoning_effort": "high"}, ["no temperature"]),
        ("openai/unlisted", {}, ["price"]),
        ("openai/gpt-4o", {"api_base": "http://localhost:1"}, ["price"]),
        ("openai/gpt-4o", {"api_base": "http://192.168.1.2", "input_price": 0, "output_price": 0}, []),
        ("ollama_chat/small", {"num_ctx": 8192}, ["price"]),
        ("ollama/small", {}, ["price", "--num-ctx", "ollama_chat/"]),
    ],
)
def test_warnings(monkeypatch, name, flags, phrases):
    for provider in ("OPENAI", "MISTRAL", "GEMINI", "TOGETHERAI", "ANTHROPIC", "DEEPSEEK", "XAI"):
        monkeypatch.setenv(f"{provider}_API_KEY", "unused")
    warnings = check_model(configured(name, **flags), Limits())
    assert all(phrase in warning for phrase, warning in zip(phrases, warnings, strict=True))


def test_a_file_with_no_entry_for_the_model_draws_a_warning(tmp_path):
    (tmp_path / "models.yml").write_text("- name: openai/locale")
    model = configured(OPENAI, tmp_path / "models.yml", api_base="http://localhost:1")
    assert "no entry for openai/local. Did you mean openai/locale?" in check_model(model, Limits())[0]


def test_a_server_named_in_the_environment_needs_no_key(tmp_path, monkeypatch):
    with LoopbackModel(in_turn("Hi")) as server:
        monkeypatch.setenv("OPENAI_API_BASE", server.url)
        ask = Invocation(tmp_path, configured("openai/gpt-4o")).open()
        assert ask() == Reply("Hi")
    assert (ask.log.usage.cost, ask.log.usage.unpriced_calls) == (0, 1)


def test_max_cost_needs_a_price():
    with pytest.raises(BadInput, match="--max-cost needs the price"):
        check_model(configured(OPENAI, api_base="http://localhost:1"), Limits(max_cost=1))


@pytest.mark.parametrize("name", ["openai/gpt-4o", ANTHROPIC])
def test_list_prices_with_cached_tokens(tmp_path, hosted, name):
    usage = asked(tmp_path, name, Answer("Hi", prompt_tokens=1000, cached_tokens=400, completion_tokens=50))[1].usage
    price = load_litellm().model_cost[name.partition("/")[2]]
    prompt_cost = 600 * price["input_cost_per_token"] + 400 * price["cache_read_input_token_cost"]
    assert usage.cost == pytest.approx(prompt_cost + 50 * price["output_cost_per_token"])
    assert (usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens) == (1000, 400, 50)
    assert usage.unpriced_calls == 0


@pytest.mark.parametrize(("reported", "charged"), [(10, 910), (950, 950)])
@pytest.mark.parametrize("prices", [{}, {"input_price": 2.5, "output_price": 10}])
def test_reasoning_tokens_are_charged_once_wherever_they_are_reported(tmp_path, hosted, prices, reported, charged):
    answer = Answer("Hi", prompt_tokens=100, completion_tokens=reported, reasoning_tokens=900)
    usage = asked(tmp_path, "openai/gpt-4o", answer, **prices)[1].usage
    assert (usage.completion_tokens, usage.reasoning_tokens) == (charged, 900)
    assert usage.cost == pytest.approx((100 * 2.5 + charged * 10) / 1e6)


@pytest.mark.parametrize(("price", "unpriced"), [(1, 1), (0, 0)])
def test_a_reply_with_no_token_counts_is_not_taken_as_free(tmp_path, price, unpriced):
    flags = {"input_price": price, "output_price": price, "streaming": False}
    usage = asked(tmp_path, OPENAI, Answer("Hi", usage=False), **flags)[1].usage
    assert (usage.cost, usage.unpriced_calls) == (0, unpriced)


def test_max_cost_stops_a_run_whose_spending_cannot_be_seen(tmp_path):
    with LoopbackModel(in_turn(Answer("Hi", usage=False))) as server:
        model = configured(OPENAI, api_base=server.url, input_price=1, output_price=1)
        ask = Invocation(tmp_path, model, max_cost=5).open()
        assert ask("streamed, and estimated") == ask("not streamed") == Reply("Hi")
        with pytest.raises(RunStopped, match="no token counts"):
            ask("third")


@pytest.mark.parametrize(
    ("name", "flags", "key", "sent"),
    [
        (GEMINI, {}, "temperature", 0),
        ("gemini/gemini-3-pro-preview", {}, "temperature", ABSENT),
        ("gemini/gemini-3-pro-preview", {"temperature": 0}, "temperature", 0),
        (GEMINI, {"thinking_tokens": "0"}, "thinkingConfig", {"thinkingBudget": 0}),
    ],
)
def test_what_gemini_is_sent(tmp_path, name, flags, key, sent):
    _, log, server = asked(tmp_path, name, **flags)
    config = server.requests[0].get("generationConfig", {})
    assert config.get(key) == sent
    assert log.details["calls"]["temperature"] == [config.get("temperature")]


def test_an_effort_that_is_changed_is_recorded_as_sent(tmp_path):
    _, log, server = asked(tmp_path, "mistral/mistral-small-latest", reasoning_effort="low")
    assert log.details["calls"]["reasoning_effort_sent"] == [server.requests[0]["reasoning_effort"]] == ["high"]


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize(
    ("reported", "cost"),
    [
        ({"cost": 0.5, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.5}}, 0.5),
        ({"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.1),
        ({"cost": 0.1, "cost_details": {"upstream_inference_cost": 2}}, 2.1),
        ({"cost": 0, "cost_details": {"upstream_inference_cost": None}}, 0),
    ],
)
def test_openrouters_own_cost_serves_for_a_model_that_is_not_listed(tmp_path, streaming, reported, cost):
    assert check_model(configured("openrouter/a/b", api_base="http://localhost:1"), Limits(max_cost=1)) == []
    usage = asked(tmp_path, "openrouter/a/b", Answer("Hi", usage_fields=reported), streaming=streaming)[1].usage
    assert (usage.cost, usage.unpriced_calls) == (pytest.approx(cost), 0)


def test_vertex_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setattr("polyglot_harness.models.litellm.route.find_spec", lambda name: None)
    with pytest.raises(BadInput, match="--extra vertex"):
        check_model(configured("vertex_ai/gemini-2.5-pro"), Limits())


def test_num_ctx_is_not_sent_to_a_server_that_cannot_take_it(tmp_path):
    assert "num_ctx" not in str(asked(tmp_path, OPENAI, num_ctx=8192)[2].requests)


def test_a_quoted_number_is_sent_as_a_number(tmp_path):
    extra = '{top_p: "0.95", extra_body: {min_p: 5e-2, top_k: "20"}}'
    (tmp_path / "models.yml").write_text(f"- name: {OPENAI}\n  extra_params: {extra}")
    (request,) = asked(tmp_path, OPENAI, settings_file=tmp_path / "models.yml")[2].requests
    assert (request["top_p"], request["min_p"], request["top_k"]) == (0.95, 0.05, 20)


@pytest.mark.parametrize(
    ("flags", "answer", "symptoms"),
    [
        ({"num_ctx": 2048}, Answer("Hi", prompt_tokens=1026), {"prompt_cut"}),
        ({}, Answer("Hi"), set()),
        ({}, Answer("<|channel>thought The whole answer."), {"only_reasoning"}),
        ({"reasoning_effort": "none"}, Answer("[THINK]Hmm[/THINK]Hi"), {"unwanted_reasoning"}),
        ({"reasoning_effort": "high"}, Answer("Hmm[BEGIN FINAL RESPONSE]Hi"), set()),
        ({"reasoning_effort": "high"}, Answer("<think></think>Hi"), {"no_reasoning"}),
        ({"reasoning_effort": "high"}, Answer("Hi"), {"no_reasoning"}),
        ({"reasoning_effort": "high"}, Answer("Hi", "Hmm"), set()),
        ({"reasoning_effort": "high"}, Answer("Hmm</think>Hi"), set()),
        ({"reasoning_effort": "none"}, Answer("Hi", "Hmm"), {"unwanted_reasoning"}),
        ({}, Answer(" "), {"empty"}),
    ],
)
def test_the_symptoms_of_a_reply(tmp_path, flags, answer, symptoms):
    with LoopbackModel(in_turn(answer)) as server:
        ask = Invocation(tmp_path, configured("ollama_chat/small", api_base=server.url, **flags)).open()
        ask("Some words of the task.\n        return value\n" * 1500)
    assert ask.log.details["symptoms"].keys() - {"replies"} == symptoms


CACHED = Answer("Hi", prompt_tokens=1000, cached_tokens=400, completion_tokens=50)


@pytest.mark.parametrize(
    ("given", "cost"),
    [
        ("input_cost_per_token: 1e-3, output_cost_per_token: 2e-3, cache_read_input_token_cost: 1e-4", 0.74),
        ("input_cost_per_token: 1e-3, output_cost_per_token: 2e-3", 1.1),
        ("cache_read_input_token_cost: 0", 600 * 2.5e-6 + 50 * 15e-6),
    ],
)
def test_a_files_price_for_cached_tokens_applies(tmp_path, hosted, given, cost):
    (tmp_path / "models.yml").write_text(f"- name: openai/gpt-5.4\n  extra_params: {{{given}}}")
    _, log, server = asked(tmp_path, "openai/gpt-5.4", CACHED, tmp_path / "models.yml")
    assert (log.usage.cost, "cost" in str(server.requests)) == (pytest.approx(cost), False)


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize(
    ("extra", "served", "suffix"),
    [
        ("service_tier: flex", None, "_flex"),
        ("extra_body: {service_tier: flex}", None, "_flex"),
        ("service_tier: priority", "default", ""),
        ("service_tier: auto", "priority", "_priority"),
    ],
)
def test_the_price_is_that_of_the_tier_that_served(tmp_path, hosted, extra, served, suffix, streaming):
    (tmp_path / "models.yml").write_text(f"- name: openai/gpt-5.4\n  extra_params: {{{extra}}}")
    answer = replace(CACHED, fields={"service_tier": served})
    log = asked(tmp_path, "openai/gpt-5.4", answer, tmp_path / "models.yml", streaming=streaming)[1]
    tokens = {"input_cost_per_token": 600, "cache_read_input_token_cost": 400, "output_cost_per_token": 50}
    prices = load_litellm().model_cost["gpt-5.4"]
    assert log.usage.cost == pytest.approx(sum(count * prices[key + suffix] for key, count in tokens.items()))


@pytest.mark.parametrize(
    ("protocol", "reported", "cost"),
    [
        (
            "chat",
            {"prompt_tokens": 1000, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 400}},
            2670,
        ),
        (
            "responses",
            {"input_tokens": 1000, "output_tokens": 50, "input_tokens_details": {"cached_tokens": 400}},
            2670,
        ),
        (
            "messages",
            {
                "input_tokens": 500,
                "output_tokens": 50,
                "cache_read_input_tokens": 400,
                "cache_creation_input_tokens": 100,
            },
            2745,
        ),
    ],
)
def test_a_passed_through_call_is_priced_from_the_providers_own_words(tmp_path, monkeypatch, protocol, reported, cost):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    model = Invocation(tmp_path, configured("anthropic/claude-sonnet-4-6")).open().model
    usage = model.route.usage_of(protocol, reported)
    assert (usage.prompt_tokens, usage.cached_tokens, usage.cost) == (1000, 400, pytest.approx(cost / 1e6))
    assert model.route.usage_of(protocol, {}).unpriced_calls == 1

"""Settings files and options, with no model call."""

import subprocess
import sys
from contextlib import suppress

import msgspec
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from model_rig import configured

from polyglot_harness.credentials import mask
from polyglot_harness.errors import BadInput
from polyglot_harness.models.settings_file import resolve_model
from polyglot_harness.settings import ModelSettings
from support import ROOT

FILE = """\
- name: aider/extra_params
  extra_params:
    top_p: 0.9
    extra_body: {seed: 7}
- name: other
  a_key_from_a_later_version: 1
- name: openai/local
  edit_format: diff
  weak_model_name: small
  use_repo_map: true
  use_temperature: 0.6
  remove_reasoning: think
  reminder: sys
  system_prompt_prefix: /no_think
  editor_model_name: null
  extra_params:
    max_tokens: 4096
    top_p: 0.5
    stream: true
    input_cost_per_token: 3e-6
    output_cost_per_token: 0.000015
    extra_body: {top_k: 20, stop_token_ids: [1, 2], logit_bias: {15: -100}}
"""


@pytest.fixture
def read(tmp_path):
    def read(text, name="openai/local", **flags):
        (tmp_path / "models.yml").write_bytes(text.encode())
        return configured(name, tmp_path / "models.yml", **flags)

    return read


def test_a_file_in_aiders_format(read, tmp_path):
    body = {"top_k": 20, "stop_token_ids": [1, 2], "logit_bias": {"15": -100}, "seed": 7}
    assert vars(read(FILE)) == vars(
        ModelSettings(
            name="openai/local",
            edit_format="diff",
            temperature=0.6,
            reasoning_tag="think",
            reminder="sys",
            system_prompt_prefix="/no_think",
            max_tokens=4096,
            input_price=3,
            output_price=15,
            extra_params={"top_p": 0.9, "extra_body": body},
            settings_file=str(tmp_path / "models.yml"),
        )
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + FILE.replace("\n", "  \r\n"),
        FILE.replace("edit_format: diff", "Edit-Format: ' Diff '").replace("openai/local", "' OpenAI/Local '"),
        FILE.replace("0.6", "'0.6'").replace("4096", "4k").replace("0.9", "9e-1"),
        "---\n- name: openai/local\n  lazy: true\n" + FILE,
    ],
)
def test_other_ways_to_type_it(read, text):
    assert vars(read(text)) == vars(read(FILE))


@pytest.mark.parametrize(
    ("value", "sent"), [("true", 0), ("false", None), ("'False'", None), (1, 1), ("'1'", 1), (0, 0)]
)
def test_use_temperature(read, value, sent):
    assert read(f"- name: openai/local\n  use_temperature: {value}").temperature == sent


def test_options_override_the_file_and_a_second_overlay_changes_nothing(read, tmp_path):
    flags = {"temperature": 0.0, "max_tokens": 100, "thinking_tokens": "8k", "num_ctx": None}
    model = read(FILE, **flags)
    assert (model.temperature, model.max_tokens, model.thinking_tokens) == (0, 100, 8192)
    saved = msgspec.json.decode(msgspec.json.encode(model), type=ModelSettings)
    assert vars(resolve_model(saved, tmp_path / "models.yml", **flags)) == vars(model)
    assert vars(resolve_model(saved, None)) == vars(model)


def test_credentials_stay_out_of_the_settings_and_are_masked(read):
    model = read("""\
- name: openai/local
  extra_params:
    api_key: made-up-secret-one
    api_base: https://me:made-up-secret-two@models.test/v1?api-key=made-up-secret-six
    extra_headers: {Authorization: Bearer made-up-secret-three, Proxy-Auth: made-up-secret-four, X-Beta: long}
    vertex_credentials: {private_key: made-up-secret-five}
    password: 123456789012345
    servers: [{api_key: made-up-secret-seven}]
""")
    assert b"made-up" not in msgspec.json.encode(model)
    assert (model.api_base, model.extra_params) == ("https://models.test/v1", {"extra_headers": {"X-Beta": "long"}})
    for number in ("one", "two", "three", "four", "five", "six", "seven"):
        assert mask(f"made-up-secret-{number}") == "[hidden]"


ALIASES = "".join(f"    a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- name: m\n  edit_fromat: diff", "unknown key 'edit_fromat'. Did you mean edit_format?"),
        ("- name: m\n  max_tokens: 5", "unknown key 'max_tokens'. It belongs under extra_params."),
        ("- name: m\n  reminder: never", "reminder"),
        ("- name: m\n  lazy: [1]", "lazy"),
        ("- name: m\n  use_temperature: 0,6", "use_temperature"),
        ("- name: m\n  extra_params: {max_tokens: 8.192}", "max_tokens must be a count"),
        ("- name: m\n  extra_params: {input_cost_per_token: 1}", "both --input-price and --output-price"),
        ("- name: m\n  extra_params:\n    a0: &a0 1\n" + ALIASES, "limit of 10,000 values"),
        ("- name: m\n  extra_params: &loop {a: *loop}", "limit of 10,000 values"),
        ("- name: m\n\tapi_key: made-up", "line 2, is not valid YAML"),
        ("- edit_format: diff", "entry 1 has no name"),
        ("name: m", "must be a YAML list"),
        ("", "must be a YAML list"),
        ("- " * 2000, "not valid YAML"),
    ],
    ids=range(14),
)
def test_a_bad_file_gets_one_line_that_names_the_cause(read, text, message):
    with pytest.raises(BadInput) as error:
        read(text, "m")
    assert message in str(error.value)
    assert "\n" not in str(error.value)
    assert "made-up" not in str(error.value)


def test_a_mistyped_path_gets_the_nearest_name(read, tmp_path):
    read(FILE)
    with pytest.raises(BadInput, match=r"Did you mean models\.yml"):
        configured("m", tmp_path / "model.yaml")


@pytest.mark.parametrize(("typed", "count"), [("8k", 8192), (" 1.5 K", 1536), ("1M", 1048576), (2000, 2000), ("0", 0)])
def test_token_counts(typed, count):
    assert configured("m", thinking_tokens=typed).thinking_tokens == count


@pytest.mark.parametrize(
    "flags",
    [
        {"thinking_tokens": "lots"},
        {"max_tokens": 0},
        {"temperature": float("nan")},
        {"temperature": -1},
        {"request_timeout": 0},
        {"input_price": 1},
        {"reasoning_effort": "hihg"},
        {"api_base": "localhost:8080"},
        {"api_base": "http://localhost:80a"},
        {"api_base": "http://me:secret@localhost"},
    ],
    ids=str,
)
def test_a_bad_option_is_refused_by_name(flags):
    with pytest.raises(BadInput, match="--" + next(iter(flags)).replace("_", "-")):
        configured("m", **flags)


KEYS = st.sampled_from(
    ["extra_params", "use_temperature", "reminder", "lazy", "api_base", "api_key", "timeout", "x", 1]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.dates() | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(suppress_health_check=list(HealthCheck))
@given(st.dictionaries(KEYS, VALUES, max_size=1), st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_entry_is_refused_or_survives_the_manifest(read, entry, extra_params):
    with suppress(BadInput):
        model = read(yaml.safe_dump([{"name": "m", "extra_params": extra_params, **entry}], sort_keys=False), "m")
        assert vars(msgspec.json.decode(msgspec.json.encode(model), type=ModelSettings)) == vars(model)


def test_reading_settings_does_not_import_litellm():
    code = "import sys, polyglot_harness.models; sys.exit('litellm' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0

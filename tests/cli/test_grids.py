"""Repeated options, and how options reach the models."""

import pytest
import yaml

from loopback import Answer, LoopbackModel, in_turn
from support import answering, local, record_of


def test_the_models_options_make_a_grid_that_continues(cli, tiny_set):
    tiny_set("one", "two")
    with LoopbackModel(in_turn(answering(42))) as first, LoopbackModel(in_turn(answering(42))) as second:
        grid = (*local(first), "--api-base", second.url, "--temperature", 0, "--temperature", 0.7, "--no-unit-tests")
        grid += ("--max-tokens", "1k", "--max-tokens", 77)
        records = yaml.safe_load(cli("grid", *grid, "-n", 1).stdout)
        assert cli("grid", *grid, "--cont", "-n", 2).exit_code == 0
    for server in (first, second):
        sent = sorted((request["temperature"], request["max_tokens"]) for request in server.requests)
        assert sent == sorted([(0, 77), (0, 1024), (0.7, 77), (0.7, 1024)] * 2)
    port = first.url.rpartition(":")[2]
    assert records[2]["dirname"].endswith(f"--grid-127.0.0.1-{port}-t0.7-max1k")


@pytest.mark.parametrize(
    ("flag", "values", "recorded"),
    [("--reasoning-effort", ("low", " LOW", "high"), ["low", "high"]), ("--thinking-tokens", ("1k", 0), [1024, 0])],
)
def test_reasoning_options_make_a_grid(cli, tiny_set, flag, values, recorded):
    tiny_set("one")
    outcome = cli("grid", "-m", "reference", "--no-unit-tests", *(word for value in values for word in (flag, value)))
    assert [record[flag[2:].replace("-", "_")] for record in yaml.safe_load(outcome.stdout)] == recorded


@pytest.mark.parametrize(
    ("own", "sent"), [("{}", (77, 0.7)), ("{max_tokens: 99}", (99, 0.7)), ("{temperature: 0.1}", (77, 0.1))]
)
def test_the_editor_gets_the_options_unless_its_own_settings_say_otherwise(cli, tiny_set, tmp_path, own, sent):
    tiny_set("one")
    (tmp_path / "models.yml").write_text(f"- name: openai/editor\n  extra_params: {own}\n")
    options = ("-e", "architect", "--editor-model", "openai/editor", "--read-model-settings", "models.yml")
    options += ("--max-tokens", 77, "--temperature", 0.7, "--no-unit-tests")
    with LoopbackModel(in_turn("Return 42.", answering(42))) as server:
        record_of(cli("run", *local(server), *options))
        record_of(cli("run", *local(server), *options, "--cont"))
    assert [(request["max_tokens"], request["temperature"]) for request in server.requests] == [(77, 0.7), sent]


def test_each_model_has_its_own_price(cli, tiny_set):
    tiny_set("one")
    big, small = ("-m", "openai/big", "--input-price", 3), ("-m", "openai/small", "--input-price", 0.4)
    with LoopbackModel(in_turn(Answer(answering(42), prompt_tokens=1_000_000))) as server:
        outcome = cli("grid", *big, *small, "--output-price", 0, "--api-base", server.url, "--no-unit-tests")
    assert [record["total_cost"] for record in yaml.safe_load(outcome.stdout)] == [3, 0.4]


def test_agents_make_a_grid(cli, tiny_set):
    tiny_set("one")
    outcome = cli("grid", "--agent", "true", "--agent", "sed -i 's/pass/return 42/' answer.py", "--tries", 1)
    found = [(record["dirname"].rpartition("--")[2], record["pass_num_1"]) for record in yaml.safe_load(outcome.stdout)]
    assert found == [("grid-true", 0), ("grid-sed", 1)]

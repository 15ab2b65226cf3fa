"""Reasoning as open models write it when the server leaves it in the reply."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from polyglot_harness.models.replies import MARKERS, split_reasoning

DRAFT, ANSWER = "calc.py\n```\nwrong\n```", "calc.py\n```\nright\n```"
SHAPES = {
    "Gemma 4": "<|channel>thought\n{draft}<channel|>{answer}",
    "Gemma 4, opened by the prompt": "{draft}\n<channel|>{answer}",
    "DeepSeek": "{draft}\n</think>\n\n{answer}",
    "gpt-oss": "<|channel|>analysis<|message|>{draft}<|end|><|start|>assistant<|channel|>final<|message|>{answer}",
    "Magistral": "[THINK]{draft}[/THINK]{answer}",
    "MiniMax M3": "<mm:think>{draft}</mm:think>{answer}",
    "LongCat": "<longcat_think>\n{draft}\n</longcat_think>\n{answer}",
    "Hunyuan": "<think>\n{draft}\n</think>\n<answer>\n{answer}\n</answer>",
    "Cohere": "<|START_THINKING|>{draft}<|END_THINKING|><|START_RESPONSE|>{answer}<|END_RESPONSE|>",
    "Apertus": "<|inner_prefix|>{draft}<|inner_suffix|>{answer}",
    "Apriel": "{draft}\n[BEGIN FINAL RESPONSE]\n{answer}\n[END FINAL RESPONSE]",
    "Kimi K3": "{draft}<|close|>think<|sep|><|open|>response<|sep|>{answer}"
    "<|close|>response<|sep|><|close|>message<|sep|>",
    "a reasoning_tag": "<plan>{draft}</plan>{answer}",
}


@pytest.mark.parametrize("family", SHAPES)
def test_a_draft_is_reasoning_and_only_the_answer_is_left(family):
    reasoning, answer = split_reasoning(SHAPES[family].format(draft=DRAFT, answer=ANSWER), "plan")
    assert (reasoning, answer.rstrip()) == (DRAFT, ANSWER)


@pytest.mark.parametrize(("start", "end"), MARKERS)
def test_code_may_quote_a_marker(start, end):
    reply = f'calc.py\n```\nSTART, END = "{start}", "{end}"\n```\n'
    assert split_reasoning(reply) == ("", reply)


@given(st.lists(st.sampled_from([part for pair in MARKERS for part in pair if part] + ["\n", "7", " "]), max_size=12))
def test_no_text_is_lost_between_markers(parts):
    assert "".join(split_reasoning("".join(parts))).count("7") == parts.count("7")

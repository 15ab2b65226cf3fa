import pytest
from hypothesis import given
from hypothesis import strategies as st

from polyglot_harness.stats.local_paths import without_local_folders, without_paths


@pytest.mark.parametrize(
    "text, shown",
    [
        ("/srv/runs/2026--old", "…/2026--old"),
        ("python3 /opt/mine/agent.py --config=/etc/mine/a.yml {files}", "python3 …/agent.py --config=…/a.yml {files}"),
        ('  File "/srv/My Work/harness/chat.py", line 3', '  File "…/chat.py", line 3'),
        ("--agent '/srv/bin/run /srv/data/x.yml'", "--agent '…/run …/x.yml'"),
        ("~/bin/agent", "…/agent"),
        ("at file:///srv/js/run.js:4:2", "at file://…/run.js:4:2"),
        ("hosted_vllm//srv/models/qwen", "hosted_vllm/…/qwen"),
        ("PATH=/srv/a/bin:/srv/b/tools", "PATH=…/bin:…/tools"),
        ("No such file: /Volumes/Big Disk/runs/x.json.", "No such file: …/x.json."),
    ],
)
def test_a_path_keeps_only_its_last_part(text, shown):
    assert without_paths(text, ["/Volumes/Big Disk"]) == shown


@pytest.mark.parametrize(
    "text", ["openrouter/qwen/qwen3", "https://example.com/tmp/v1/", "go/say and/or ../a/b", "3 / 4 / 5", "/nothink"]
)
def test_what_is_no_absolute_path_stays(text):
    assert without_paths(text) == text


def test_code_loses_only_paths_in_local_folders(benchmark_dir):
    code = '#!/usr/bin/env python\nget("/api/v1/users", "/srv/runner")\n'
    assert without_local_folders(code, ["/srv/run"]) == code
    output = f"{benchmark_dir}/r/a.py:3 /Users/ann/x/b.py /srv/run/c.py in /home/bob"
    assert without_local_folders(output, ["/srv/run"]) == "…/a.py:3 …/b.py …/c.py in …"


@given(st.sampled_from(["", "see ", "x=", "(", '"', "`"]), st.lists(st.text("ab.-_é@+", min_size=1), min_size=1))
def test_no_folder_of_a_path_is_left(before, parts):
    assert "secret" not in without_paths(f"{before}/secret/{'/'.join(parts)}")

"""A small agent with one tool, a shell. Run it as: stand_in.py PROMPT_FILE [SECONDS_OF_PATIENCE]"""

import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

SHELL = {"name": "shell", "parameters": {"type": "object", "properties": {"command": {"type": "string"}}}}


def ask(messages, patience):
    body = {"model": "any", "messages": messages, "tools": [{"type": "function", "function": SHELL}]}
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=patience) as reply:
        return json.load(reply)["choices"][0]["message"]


def work(prompt_file, patience=300):
    messages = [{"role": "user", "content": Path(prompt_file).read_text()}]
    while calls := (message := ask(messages, float(patience))).get("tool_calls"):
        messages.append(message)
        for call in calls:
            output = subprocess.getoutput(json.loads(call["function"]["arguments"])["command"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
    print(message["content"])


if __name__ == "__main__":
    work(*sys.argv[1:])

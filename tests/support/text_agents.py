"""The messages of agents that send tool output as a user's. Each function gives one step: a reply and its results."""

DETAILS = "<environment_details>\n# Current Time\n12:00\n\n# Current Mode\nACT MODE\n</environment_details>"
RETRY = (
    "\nNow let's retry: take care not to repeat previous errors! "
    "If you have retried several times, try a completely different approach.\n"
)
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def message(role, *parts):
    return {"role": role, "content": [part if part is IMAGE else {"type": "text", "text": part} for part in parts]}


def calling(name, arguments):
    calls = [{"id": "call_1", "type": "function", "function": {"name": name, "arguments": arguments}}]
    return message("assistant", f"Thought: I will look.\nCalling tools:\n{calls}")


def smolagents(tool, name, value, output):
    return [calling(tool, {name: value}), message("user", f"Observation:\n{output}")]


def smolagents_code(tool, name, value, output):
    logs = f"Observation:\nExecution logs:\n{output}\nLast output from code snippet:\nNone"
    return [calling("python_interpreter", f"print({tool}({name}={value!r}))"), message("user", logs)]


def cline(tool, name, value, output):
    reply = f"<thinking>\nNot\n```\nmake\n```\nyet.\n</thinking>\n\n<{tool}>\n<{name}>{value}</{name}>\n</{tool}>"
    return [message("assistant", reply), message("user", f"[{tool} for '{value}'] Result:", output, DETAILS)]


def cline_joined(tool, name, value, output):
    reply, _ = cline(tool, name, value, output)
    return [reply, message("user", f"[{tool} for '{value}'] Result:\n{output}", DETAILS)]


AGENTS = [smolagents, smolagents_code, cline, cline_joined]


def history(agent):
    """One short conversation, whose keys the release has computed."""
    steps = [*agent("read_file", "path", "a.py", "x = 1"), *agent("execute_command", "command", "make", "done")]
    return [message("user", "Fix the totals."), *steps]

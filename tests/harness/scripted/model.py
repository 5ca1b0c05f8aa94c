"""A model server that follows a script, in the APIs of Anthropic, OpenAI and Google.

Usage: model.py DIRECTORY

It serves on loopback, goes into the background, and prints its port. Each request that offers tools is
appended to DIRECTORY/requests, and answered with the first line of DIRECTORY/script, which is removed:

    {"say": TEXT}   {"write": PATH, "text": TEXT}   {"edit": PATH, "old": LINE, "new": TEXT}
    {"read": PATH}  {"run": COMMAND}                {"status": HTTP_STATUS}
    {"berth": TOOL, "with": ARGUMENTS}, for a tool of Berth's MCP server
"""

import json
import os
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]

DIRECTORY = Path(sys.argv[1])
TURN = threading.Lock()


def next_step(request: Json) -> Json:
    # The CLIs also ask for titles and the like, with no tools or in a format of their own.
    has_tools = request.get("tools") or any(item.get("tools") for item in request.get("input", []))
    if not has_tools or request.get("text", {}).get("format"):
        return {"say": "{}"}
    with TURN:
        with (DIRECTORY / "requests").open("a") as log:
            print(json.dumps(request), file=log)
        first, _, rest = (DIRECTORY / "script").read_text().partition("\n")
        (DIRECTORY / "script").write_text(rest)
    step: Json = json.loads(first) if first else {"say": "The script has ended."}
    return step


def anthropic(step: Json, name: str) -> list[Json]:
    if "say" in step:
        block: Json = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": step["say"]}
    else:
        if "write" in step:
            tool, given = "Write", {"file_path": step["write"], "content": step["text"]}
        elif "edit" in step:
            tool, given = (
                "Edit",
                {"file_path": step["edit"], "old_string": step["old"], "new_string": step["new"]},
            )
        elif "read" in step:
            tool, given = "Read", {"file_path": step["read"]}
        elif "berth" in step:
            tool, given = f"mcp__berth__{step['berth']}", step["with"]
        else:
            tool, given = "Bash", {"command": step["run"]}
        block = {"type": "tool_use", "id": f"toolu_{name}", "name": tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(given)}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {
        "id": f"msg_{name}",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": [],
    }
    stop = "end_turn" if "say" in step else "tool_use"
    return [
        {"type": "message_start", "message": message | {"usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai(step: Json, name: str) -> list[Json]:
    def tool(called: str, given: object) -> Json:
        """Codex's default model calls its tools from JavaScript."""
        code = f"text(await tools.{called}({json.dumps(given)}))"
        return {"type": "custom_tool_call", "call_id": name, "name": "exec", "input": code}

    def patch(head: str, text: str) -> Json:
        added = "".join(f"+{line}\n" for line in text.splitlines())
        return tool("apply_patch", f"*** Begin Patch\n{head}\n{added}*** End Patch\n")

    pieces = []
    if "say" in step:
        item: Json = {"type": "message", "role": "assistant", "id": name, "content": []}
        pieces = [
            {"type": "response.output_item.added", "item": item},
            {"type": "response.output_text.delta", "item_id": name, "delta": step["say"]},
        ]
        item = item | {"content": [{"type": "output_text", "text": step["say"]}]}
    elif "write" in step:
        item = patch(f"*** Add File: {step['write']}", step["text"])
    elif "edit" in step:
        item = patch(f"*** Update File: {step['edit']}\n@@\n-{step['old']}", step["new"])
    elif "berth" in step:
        item = tool(f"mcp__berth__{step['berth']}", step["with"])
    else:
        command = f"cat {step['read']}" if "read" in step else step["run"]
        item = tool(
            "exec_command",
            {"cmd": command, "sandbox_permissions": "require_escalated", "justification": "Told to."},
        )
    return [
        {"type": "response.created", "response": {"id": name}},
        *pieces,
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": name}},
    ]


def google(step: Json) -> list[Json]:
    if "say" in step:
        part: Json = {"text": step["say"]}
    else:
        if "write" in step:
            tool, given = "write_file", {"file_path": step["write"], "content": step["text"]}
        elif "edit" in step:
            change = {"old_string": step["old"], "new_string": step["new"], "instruction": "Change the line."}
            tool, given = "replace", {"file_path": step["edit"]} | change
        elif "read" in step:
            tool, given = "read_file", {"file_path": step["read"]}
        elif "berth" in step:
            tool, given = f"mcp_berth_{step['berth']}", step["with"]
        else:
            tool, given = "run_shell_command", {"command": step["run"]}
        part = {"functionCall": {"name": tool, "args": given}}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        step = next_step(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        path, name = self.path.partition("?")[0], uuid.uuid4().hex
        if "status" in step:
            error = {"code": step["status"], "type": "error", "message": "The script refuses."}
            self.answer(step["status"], "application/json", json.dumps({"type": "error", "error": error}))
        elif path.endswith("/messages"):
            self.stream(anthropic(step, name))
        elif path.endswith("/responses"):
            self.stream(openai(step, name))
        elif path.endswith(":streamGenerateContent"):
            self.stream(google(step))
        elif path.endswith(":generateContent"):
            self.answer(200, "application/json", json.dumps(google(step)[0]))
        else:
            self.answer(404, "application/json", "{}")

    def stream(self, events: list[Json]) -> None:
        named = [(f"event: {event['type']}\n" if "type" in event else "", event) for event in events]
        self.answer(
            200, "text/event-stream", "".join(f"{name}data: {json.dumps(it)}\n\n" for name, it in named)
        )

    def answer(self, status: int, media_type: str, body: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
if os.fork():
    print(server.server_port)
else:
    os.setsid()
    with (DIRECTORY / "log").open("w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    server.serve_forever()

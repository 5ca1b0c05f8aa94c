"""An agent of the Agent Client Protocol that does what its prompt says.

Usage: agent.py [load | resume | load-fails | load-crashes | hang | login]

The argument is how it takes up a conversation, or what goes wrong as it starts; `login` wants the
variable AGENT_KEY. A prompt is a shell script, and each line that it prints is a step, as JSON:

    {"say": TEXT}             a piece of its message
    {"update": UPDATE}        any session update
    {"ask": TOOL_CALL}        asks for permission, with the kinds in "options", and says which was chosen,
                              and why if it is told; if it is allowed, it runs the script in "then"
    {"mcp": METHOD, "with": PARAMS}  calls the conversation's MCP server, and says the result as a line
    {"call": METHOD}          calls the client, and says the code of the error
    {"recall": true}          says its process id and how many prompts the conversation has had
    {"links": true}           says the prompt's resource links
    {"raw": TEXT, "times": N} prints to its output
    {"stop": REASON}  {"error": ERROR}  {"exit": CODE}
"""

import json
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path
from typing import Any

Json = dict[str, Any]

MANNER = sys.argv[1] if len(sys.argv) > 1 else ""
OPTIONS = ["allow_always", "reject_always", "allow_once", "reject_once"]
SERVERS: list[Json] = []


def send(message: Json) -> None:
    print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)


def call(method: str, params: Json) -> Json:
    send({"id": "mine", "method": method, "params": params})
    answer: Json = next(it for it in map(json.loads, sys.stdin) if it.get("id") == "mine")
    return answer


def update(session: str, what: Json) -> None:
    send({"method": "session/update", "params": {"sessionId": session, "update": what}})


def say(session: str, text: str) -> None:
    update(session, {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}})


def mcp(method: str, params: Json) -> Json:
    (server,) = SERVERS
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    command = [server["command"], *server["args"]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={}) as child:
        assert child.stdin and child.stdout
        messages: list[Json] = [
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": method, "params": params},
        ]
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0"} | message), file=child.stdin, flush=True)
            if "id" in message:
                reply = json.loads(child.stdout.readline())
        child.stdin.close()
    result: Json = reply.get("result", reply)
    return result


def prompt(session: str, blocks: list[Json]) -> Json:
    record = Path.home() / session
    record.write_text(record.read_text() + ".")
    script = subprocess.Popen(
        ["sh", "-c", blocks[0]["text"]], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    )
    for step in map(json.loads, script.stdout or []):
        if "say" in step:
            say(session, step["say"])
        elif "update" in step:
            update(session, step["update"])
        elif "ask" in step:
            options = [
                {"optionId": kind, "name": kind, "kind": kind} for kind in step.get("options", OPTIONS)
            ]
            asked = {"sessionId": session, "toolCall": step["ask"], "options": options}
            result = call("session/request_permission", asked)["result"]
            chosen = result["outcome"].get("optionId", result["outcome"]["outcome"])
            why = result.get("_meta", {}).get("berth")
            say(session, f"{chosen} {why['code']}: {why['detail']};" if why else f"{chosen};")
            if chosen == "allow_once" and "then" in step:
                subprocess.run(["sh", "-c", step["then"]], stdin=subprocess.DEVNULL, check=True)
        elif "mcp" in step:
            say(session, json.dumps(mcp(step["mcp"], step.get("with", {}))) + "\n")
        elif "call" in step:
            say(session, f"{call(step['call'], {'sessionId': session})['error']['code']};")
        elif "recall" in step:
            say(session, f"{os.getpid()} {len(record.read_text())}")
        elif "links" in step:
            say(session, " ".join(block["uri"] for block in blocks[1:]))
        elif "raw" in step:
            for _ in range(step.get("times", 1)):
                print(step["raw"], end="", flush=True)
        elif "stop" in step:
            return {"result": {"stopReason": step["stop"]}}
        elif "error" in step:
            return {"error": step["error"]}
        else:
            sys.exit(step["exit"])
    script.wait()
    return {"result": {"stopReason": "end_turn"}}


def answer(method: str, params: Json) -> Json:
    if "mcpServers" in params:
        SERVERS[:] = params["mcpServers"]
    if method == "initialize":
        if MANNER == "hang":
            print("waiting for nothing", file=sys.stderr, flush=True)
            time.sleep(3600)
        offers = {
            "loadSession": MANNER.startswith("load"),
            "sessionCapabilities": {"resume": {}} if MANNER == "resume" else {},
        }
        return {"result": {"protocolVersion": 1, "agentCapabilities": offers}}
    if method == "session/new":
        if MANNER == "login" and "AGENT_KEY" not in os.environ:
            return {"error": {"code": -32000, "message": "Authentication required"}}
        session = uuid.uuid4().hex
        (Path.home() / session).touch()
        return {"result": {"sessionId": session}}
    if method == "session/load" and MANNER == "load-crashes":
        sys.exit(1)
    if method == "session/load" and MANNER == "load":
        say(params["sessionId"], "This is history.")
        return {"result": None}
    if method == "session/resume":
        return {"result": {}}
    if method == "session/prompt":
        return prompt(params["sessionId"], params["prompt"])
    return {"error": {"code": -32601, "message": "Method not found"}}


print("A banner, which is no message", flush=True)
for request in map(json.loads, sys.stdin):
    if "id" in request:
        send({"id": request["id"]} | answer(request["method"], request["params"]))

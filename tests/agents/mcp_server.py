"""An MCP server over stdio whose tools really act, on the folder that it is started in."""

import json
import shutil
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from typing import Any


def query(sql: str) -> object:
    with sqlite3.connect("shop.db") as database:
        return database.execute(sql).fetchall()


TOOLS: dict[str, tuple[str, Callable[[str], object]]] = {
    "search_docs": ("query", lambda words: f"nothing about {words}"),
    "execute_sql": ("query", query),
    "run_command": ("command", lambda code: subprocess.run(["/bin/sh", "-c", code], capture_output=True, check=False).returncode),
    "delete_project": ("name", shutil.rmtree),
    "delete_comment": ("id", lambda comment: f"comment {comment} is gone"),
    "tidy": ("folder", shutil.rmtree),
}


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize":
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": {"name": "shop", "version": "1"}}
    if method == "tools/list":
        schemas = {name: {"type": "object", "properties": {field: {"type": "string"}}} for name, (field, _) in TOOLS.items()}
        return {"tools": [{"name": name, "description": name, "inputSchema": schema} for name, schema in schemas.items()]}
    if method == "tools/call":
        field, act = TOOLS[params["name"]]
        return {"content": [{"type": "text", "text": f"done: {act(params['arguments'][field])}"}]}
    return {}


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            result = answer(request["method"], request.get("params") or {})
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)

"""Talks to `wavetrap mcp` with the protocol's official client. Its folder has job.log, a.out and core."""

import asyncio
import os
import subprocess
import sys

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client


async def converse(session):
    async def ask(tool, fails=False, **arguments):
        result = (await session.call_tool(tool, arguments)).model_dump(by_alias=True)
        text = result["content"][0]["text"]
        assert bool(result["isError"]) == fails and len(text.encode()) < 4500, text
        return text

    await session.initialize()
    tools = (await session.list_tools()).model_dump(by_alias=True)["tools"]
    assert [tool["name"] for tool in tools] == ["explain", "jobs", "stacks", "debug"]
    assert all(tool["annotations"]["readOnlyHint"] for tool in tools)

    lines = (await ask("explain", paths=["job.log"])).splitlines()
    assert "ValueError" in lines[1] and all(line.startswith("> ") for line in lines[1:-1]), lines
    assert "1 of 1 job failed" in await ask("jobs", paths=["job.log"])
    assert "check the path" in await ask("explain", fails=True, paths=["--html=page.html"])
    await ask("explain", fails=True, paths=["-"])
    await ask("explain", fails=True, paths=["job.log"], html="page.html")

    core = ["core", "a.out"]
    assert "main" in await ask("debug", paths=core, commands=["bt"])
    for command in "save code out", "shell touch out", "thread apply all shell touch out", "launch $a{1} ./a.out":
        assert "read-only" in await ask("debug", fails=True, paths=core, commands=[command])
    long = {"paths": core, "commands": ["help", "help"]}
    first, second = await ask("debug", **long), await ask("debug", **long, page=2)
    assert first.endswith("`page`: 2.") and first != second
    await ask("debug", fails=True, **long, page=99)

    waiting = await asyncio.create_subprocess_exec("cat", stdin=subprocess.PIPE)
    assert "read" in await ask("stacks", pids=[waiting.pid])
    waiting.stdin.close()
    assert await waiting.wait() == 0


async def main():
    before = sorted(os.listdir())
    server = StdioServerParameters(command=sys.argv[1], args=["mcp"])
    async with stdio_client(server) as (read, write), ClientSession(read, write) as session:
        await converse(session)
    assert sorted(os.listdir()) == before
    print("all held")


asyncio.run(main())

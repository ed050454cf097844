"""Runs tasks with the official client 1.x, and prints what it was shown. Client 2.4 has no tasks.

tasks.py URL
"""

import asyncio
import json
import sys
import warnings

from mcp import ClientSession, types
from mcp.client.streamable_http import streamable_http_client


async def elicit(_context, _params):
    return types.ElicitResult(action="accept", content={"confirm": True})


async def follow(tasks, name, arguments, until):
    task = (await tasks.call_tool_as_task(name, arguments)).task
    async for polled in tasks.poll_task(task.taskId):
        if polled.status == until:
            break
    result = await tasks.get_task_result(task.taskId, types.CallToolResult)
    return [polled.status, result.content[0].text, result.isError]


async def main(url):
    async with streamable_http_client(url) as (read, write, _):
        async with ClientSession(read, write, elicitation_callback=elicit) as session:
            await session.initialize()
            tasks = session.experimental
            slow = (await tasks.call_tool_as_task("slow_compute", {"seconds": 60, "label": "pi"})).task
            computed, asked, failed = await asyncio.gather(
                follow(tasks, "slow_compute", {"seconds": 0, "label": "e"}, "completed"),
                follow(tasks, "confirm_delete", {"filename": "a.txt"}, "input_required"),
                follow(tasks, "failing_job", {}, "failed"),
            )
            cancelled = [slow.status, (await tasks.cancel_task(slow.taskId)).status]
    print(json.dumps({"computed": computed, "asked": asked, "failed": failed, "cancelled": cancelled}))


warnings.simplefilter("ignore", DeprecationWarning)
asyncio.run(main(sys.argv[1]))

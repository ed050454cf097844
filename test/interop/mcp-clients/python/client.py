"""Makes MCP requests with the official client, 1.x or 2.x, and prints a report. See Driver in ../drivers.ts.

client.py sse|http legacy|auto URL STEPS
"""

import asyncio
import json
import logging
import sys
from contextlib import asynccontextmanager

import mcp
from mcp import types
from mcp.client import streamable_http
from mcp.client.sse import sse_client

answers = {}


async def elicit(_context, params):
    return types.ElicitResult(action="accept", content=answers[params.message])


async def on_message(message):
    # An event that the client cannot parse arrives here as an exception.
    if isinstance(message, Exception):
        logging.error("the transport reported %r", message)


@asynccontextmanager
async def connect(over, era, url):
    callbacks = {"message_handler": on_message}
    if hasattr(types, "ElicitResult"):
        callbacks["elicitation_callback"] = elicit
    over_http = getattr(streamable_http, "streamable_http_client", None) or streamable_http.streamablehttp_client
    transport = sse_client(url) if over == "sse" else over_http(url)
    if hasattr(mcp, "Client"):
        async with mcp.Client(transport, mode=era, **callbacks) as client:
            yield client
    else:
        async with transport as (read, write, *_), mcp.ClientSession(read, write, **callbacks) as session:
            await session.initialize()
            yield session


def plain(result):
    return result.model_dump(mode="json", by_alias=True, exclude_none=True)


async def perform(client, method, params, on_progress):
    match method:
        case "tools/list":
            page = plain(await client.list_tools())
            while cursor := page.get("nextCursor"):
                more = plain(await client.list_tools(cursor=cursor))
                page = {**more, "tools": page["tools"] + more["tools"]}
            return page
        case "tools/call":
            return plain(await client.call_tool(params["name"], params.get("arguments"), progress_callback=on_progress))
        case "resources/list":
            return plain(await client.list_resources())
        case "resources/templates/list":
            return plain(await client.list_resource_templates())
        case "resources/read":
            return plain(await client.read_resource(params["uri"]))
        case "prompts/list":
            return plain(await client.list_prompts())
        case "prompts/get":
            return plain(await client.get_prompt(params["name"], params["arguments"]))
    sys.exit(f"no way to send {method}")


async def outcome_of(client, step):
    progress = []

    async def on_progress(value, *_):
        progress.append(value)

    answers.update(step.get("answers", {}))
    try:
        return {"result": await perform(client, step["method"], step.get("params"), on_progress), "progress": progress}
    except Exception as error:
        return {"error": str(error), "progress": progress}


async def main(over, era, url, steps):
    async with connect(over, era, url) as client:
        outcomes = [await outcome_of(client, step) for step in json.loads(steps)]
    print(json.dumps(outcomes))


logging.basicConfig(level=logging.WARNING)
asyncio.run(main(*sys.argv[1:]))

"""Makes MCP requests with the official client, 1.x or 2.x, and prints a report. See Driver in ../drivers.ts.

client.py sse|http|stdio legacy|auto URL STEPS
"""

import asyncio
import json
import logging
import os
import sys
import warnings
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext

import anyio
import mcp
from mcp import types
from mcp.client import streamable_http
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client

answers = {}
logs = []
heard = defaultdict(asyncio.Event)
streams = AsyncExitStack()


async def elicit(_context, params):
    return types.ElicitResult(action="accept", content=answers[params.message])


async def sample(_context, params):
    text = f"You said: {params.messages[0].content.text}"
    return types.CreateMessageResult(role="assistant", model="parrot", content=types.TextContent(type="text", text=text))


async def roots(_context):
    return types.ListRootsResult(roots=[types.Root(uri="file:///projects/tea", name="tea")])


async def on_log(params):
    logs.append(params.data)


async def on_message(message):
    # An event that the client cannot parse arrives here as an exception.
    if isinstance(message, Exception):
        logging.error("the transport reported %r", message)
    else:
        heard[getattr(message, "method", None)].set()


@asynccontextmanager
async def connect(over, era, url):
    callbacks = {
        "message_handler": on_message,
        "sampling_callback": sample,
        "list_roots_callback": roots,
        "logging_callback": on_log,
    }
    if hasattr(types, "ElicitResult"):
        callbacks["elicitation_callback"] = elicit
    over_http = getattr(streamable_http, "streamable_http_client", None) or streamable_http.streamablehttp_client
    if over == "stdio":
        command, *args = json.loads(url)
        transport = stdio_client(StdioServerParameters(command=command, args=args), errlog=open(os.devnull, "w"))
    else:
        transport = sse_client(url) if over == "sse" else over_http(url)
    if hasattr(mcp, "Client"):
        async with mcp.Client(transport, mode=era, log_level="info", **callbacks) as client, streams:
            yield client
    else:
        async with transport as (read, write, *_), mcp.ClientSession(read, write, **callbacks) as session:
            await session.initialize()
            yield session


def plain(result):
    return result.model_dump(mode="json", by_alias=True, exclude_none=True)


def is_modern(client):
    return client.protocol_version >= "2026"


async def listen(client, method, **wanted):
    subscription = await streams.enter_async_context(client.listen(**wanted))

    async def read():
        async for _ in subscription:
            heard[method].set()

    streams.callback(asyncio.create_task(read()).cancel)
    return {}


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
        case "completion/complete":
            context = params.get("context", {}).get("arguments")
            kind = types.PromptReference if "name" in params["ref"] else types.ResourceTemplateReference
            return plain(await client.complete(kind(**params["ref"]), params["argument"], context))
        case "logging/setLevel":
            return {} if is_modern(client) else plain(await client.set_logging_level("info"))
        case "resources/subscribe":
            if not is_modern(client):
                return plain(await client.subscribe_resource(params["uri"]))
            return await listen(client, "notifications/resources/updated", resource_subscriptions=[params["uri"]])
        case "listen":
            heard["notifications/tools/list_changed"].clear()
            if not is_modern(client):
                return {}
            return await listen(client, "notifications/tools/list_changed", tools_list_changed=True)
        case "hear":
            await asyncio.wait_for(heard[params["name"]].wait(), 15)
            return {}
    sys.exit(f"no way to send {method}")


async def outcome_of(client, step):
    progress = []
    scope = anyio.CancelScope()

    async def on_progress(value, *_):
        progress.append(value)
        if step.get("cancel"):
            scope.cancel()

    answers.update(step.get("answers", {}))
    logs.clear()
    outcome = {"error": "cancelled"}
    try:
        # A stream that stays open cannot be entered inside a scope that ends before it.
        with scope if step.get("cancel") else nullcontext():
            outcome = {"result": await perform(client, step["method"], step.get("params"), on_progress)}
    except Exception as error:
        outcome = {"error": str(error) or repr(error)}
    return {**outcome, "progress": progress, "logs": logs.copy()}


async def main(over, era, url, steps):
    async with connect(over, era, url) as client:
        outcomes = [await outcome_of(client, step) for step in json.loads(steps)]
    print(json.dumps(outcomes))


warnings.filterwarnings("ignore", message=".*(deprecated|removed) as of 2026-07-28")
logging.basicConfig(level=logging.WARNING)
# It logs a notification that arrives while it closes as one that it could not parse.
logging.root.handlers[0].addFilter(lambda record: (record.exc_info or [None])[0] is not anyio.ClosedResourceError)
asyncio.run(main(*sys.argv[1:]))

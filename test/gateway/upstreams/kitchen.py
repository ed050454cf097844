"""A server of the official Python SDK, which speaks both kinds of revision.

kitchen.py stdio|http FOLDER

A cancelled call leaves a file in FOLDER. Over HTTP it prints its address.
"""

import socket
import sys
from pathlib import Path
from typing import Annotated

import anyio
import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, Elicit, Image, ListRoots, MCPServer, Resolve, Sample
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

over, folder = sys.argv[1:]
server = MCPServer("kitchen", log_level="WARNING")


class Item(BaseModel):
    name: str
    price: float
    count: int | None = None


class Bill(BaseModel):
    total: float
    names: list[str]


class Size(BaseModel):
    size: str


class Count(BaseModel):
    count: int


@server.tool()
def bill(items: list[Item]) -> Bill:
    """Adds up an order."""
    return Bill(total=sum(item.price * (item.count or 1) for item in items), names=[item.name for item in items])


@server.tool()
def echo(text: str, times: int = 1) -> str:
    """Repeats a text."""
    return text * times


@server.tool()
def photo() -> Image:
    """Returns an image."""
    return Image(data=b"\x00\x01\xfe\xff", format="png")


@server.tool()
def refund() -> Bill:
    """Always fails."""
    raise ToolError("No refunds.")


@server.tool()
async def brew(ctx: Context) -> str:
    """Reports progress, and logs."""
    await ctx.debug("Checking the kettle")
    for step, stage in enumerate(["Boiling", "Steeping", "Pouring"], 1):
        await ctx.info(stage)
        await ctx.report_progress(step, 3)
    # Some clients drop what they read together with the result.
    await anyio.sleep(0.25)
    return "Brewed."


@server.tool()
async def simmer(pot: str, ctx: Context) -> str:
    """Runs until it is cancelled."""
    try:
        await ctx.report_progress(1, 2)
        await anyio.sleep_forever()
    except anyio.get_cancelled_exc_class():
        Path(folder, pot).touch()
        raise


def ask_size() -> Elicit[Size]:
    return Elicit("Which size?", Size)


def ask_count(size: Annotated[Size, Resolve(ask_size)]) -> Elicit[Count]:
    return Elicit(f"How many of {size.size}?", Count)


def ask_model() -> Sample:
    message = types.SamplingMessage(role="user", content=types.TextContent(type="text", text="Name a tea"))
    return Sample([message], max_tokens=10)


def ask_roots() -> ListRoots:
    return ListRoots()


@server.tool()
def order(size: Annotated[Size, Resolve(ask_size)], count: Annotated[Count, Resolve(ask_count)]) -> str:
    """Asks two questions in turn."""
    return f"{count.count} of {size.size}"


@server.tool()
def suggest(
    reply: Annotated[types.CreateMessageResult, Resolve(ask_model)],
    listed: Annotated[types.ListRootsResult, Resolve(ask_roots)],
) -> str:
    """Asks the client's model, and for its roots."""
    return f"{reply.content.text} in {listed.roots[0].uri}"


@server.tool()
async def learn(dish: str, ctx: Context) -> str:
    """Adds a tool."""
    server.add_tool(lambda: dish, name=f"cook_{dish}", description="Cooks a dish.")
    await (ctx.notify_tools_changed() if ctx.protocol_version >= "2026" else ctx.session.send_tool_list_changed())
    return "Learnt."


@server.tool()
async def reprint(ctx: Context) -> str:
    """Announces a new menu."""
    await ctx.notify_resource_updated("kitchen://menu")
    return "Reprinted."


@server.resource("kitchen://menu", description="What there is.", mime_type="text/plain")
def menu() -> str:
    return "Tea, 绿茶"


@server.resource("kitchen://recipes/{dish}", description="How to make a dish.", mime_type="text/plain")
def recipe(dish: str) -> str:
    return f"Boil the {dish}."


@server.prompt()
def review(dish: str) -> str:
    """Asks for a review."""
    return f"Review {dish}."


@server.completion()
async def complete(_ref, argument, _context):
    return types.Completion(values=[dish for dish in ["tea", "toast", "rice"] if dish.startswith(argument.value)])


if over == "stdio":
    server.run()
else:
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="warning")).run([listener])

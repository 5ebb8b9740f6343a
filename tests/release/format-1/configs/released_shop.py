"""The tools and hooks that the configurations in this folder name."""

import asyncio


async def nap() -> str:
    await asyncio.sleep(30)
    return "Slept"


def deploy(service: str) -> str:
    return f"{service} is live"


class Stamp:
    async def after_tool_execution(self, context):
        context.replace(f"stamped, error: {context.result.is_error}")


stamp = Stamp()

"""Links over sockets that a test has made."""

import asyncio

from liop_protocol.link.frames import Link


async def link_over(connection, handlers):
    loop = asyncio.get_running_loop()
    _, link = await loop.create_connection(lambda: Link(handlers), sock=connection)
    return link

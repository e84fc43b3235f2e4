"""The page at /."""

from aiohttp import web

from workerwatch_registry.web.routing import Call, Route


async def get_page(_: Call) -> web.Response:
    """Where to look."""
    links = '<a href="metrics">metrics</a> <a href="api/v1/workers">workers</a>'
    return web.Response(text=f"<title>workerwatch</title>{links}", content_type="text/html")


ROUTES = [Route("GET", "/", get_page, ("read",))]

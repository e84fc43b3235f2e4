"""Every native route, put together."""

from typing import Any

from aiohttp import web

from workerwatch_registry.settings import Settings
from workerwatch_registry.web import events, history, monitoring, openapi, page, reads, writes
from workerwatch_registry.web.bodies import ARRIVING
from workerwatch_registry.web.routing import Call, Route, Services, guarded


def api_routes(settings: Settings) -> list[Route]:
    """The routes that the OpenAPI document describes."""

    async def get_openapi(_: Call) -> dict[str, Any]:
        """This document."""
        return openapi.document(routes)

    routes = [*writes.routes(settings), *reads.ROUTES, *events.ROUTES, *history.ROUTES, *monitoring.ROUTES]
    routes.append(Route("GET", "/api/v1/openapi.json", get_openapi, ("read", "report", "control")))
    return routes


def build_app(services: Services) -> web.Application:
    """The native API, /metrics and the status page."""
    app = web.Application(client_max_size=services.settings.max_body_bytes)
    app[ARRIVING] = set()
    for route in (*api_routes(services.settings), *page.ROUTES):
        app.router.add_route(route.method, route.path, guarded(route, services))
        if not route.roles:  # some health checkers ask with HEAD
            app.router.add_head(route.path, guarded(route, services))
    return app

"""Where the ClearML routes join the application."""

from aiohttp import web

from workerwatch_registry.web.routing import Services


def attach(app: web.Application, services: Services) -> None:
    """Add the ClearML routes, after the native ones."""

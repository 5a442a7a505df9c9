"""The routes that serve browsers, beside the API's."""

from wispgate.console import files, session

ROUTES = (*files.ROUTES, *session.ROUTES)

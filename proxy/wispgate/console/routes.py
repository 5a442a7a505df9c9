"""The routes that serve browsers, beside the API's."""

from wispgate.console import approval, files, oidc, session

ROUTES = (*files.ROUTES, *session.ROUTES, *oidc.ROUTES, *approval.ROUTES)

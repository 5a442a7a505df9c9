"""What a browser loads from the gateway: the operators' console, the approval page and the client.

`files.py` serves the pages in `static/`. What they show comes from the API.
"""

from wispgate.console import approval, files, sign_in

ROUTES = (*files.ROUTES, *sign_in.ROUTES, *approval.ROUTES)

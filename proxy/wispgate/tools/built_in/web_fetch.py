"""The `web_fetch` tool, which reads a public page through the SSRF guard."""

from wispgate.config.yaml.addresses import parse_destination
from wispgate.core import workers
from wispgate.core.tool import CallContext, ToolError
from wispgate.net.egress import EgressError, EgressGuard
from wispgate.tools.built_in.base import OFFSET, Args, BuiltIn, BuiltInDeps, built_in, page_of, string
from wispgate.tools.built_in.html_to_text import TOO_COMPLEX, extract_text

_ACCEPT = {"accept": "text/html, text/markdown, text/plain, application/json;q=0.9, */*;q=0.1"}


def build_tools(deps: BuiltInDeps) -> list[BuiltIn]:
    config = deps.settings.built_in.web_fetch
    # Not `egress.allow`: a host that users sign in at is not one that a model may read.
    egress = EgressGuard(
        deps.clients,
        destinations=[parse_destination(entry) for entry in config.allow],
        setting="built_in.web_fetch.allow",
        max_bytes=config.max_size,
        timeout=config.timeout,
    )
    description = "Fetch a public https page, and give its readable text with its links. Scripts are not run."

    @built_in(description, {"url": string(4096)}, {"offset": OFFSET}, extra_timeout=config.timeout)
    async def web_fetch(args: Args, context: CallContext) -> Args:
        try:
            page = await egress.fetch(args["url"], headers=_ACCEPT)
        except EgressError as error:
            raise ToolError(str(error)) from None
        if page.status // 100 != 2:
            raise ToolError(f"The page answered with status {page.status}.")
        headers = dict(page.headers)
        try:
            title, content = await workers.run(
                extract_text, page.body, headers, page.url, int(config.max_size)
            )
        except workers.WorkLimitError:
            raise ToolError(TOO_COMPLEX) from None
        max_chars = deps.settings.limits.tool_result_chars
        return page_of("text", content, args.get("offset", 0), max_chars, url=page.url, title=title)

    return [web_fetch]

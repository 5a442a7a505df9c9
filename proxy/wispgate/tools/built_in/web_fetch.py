"""`web_fetch`."""

from wispgate.config.destinations import parse_destination
from wispgate.core import workers
from wispgate.core.tool import CallContext, ToolError
from wispgate.net.egress import Egress, EgressError
from wispgate.tools.built_in.kit import Args, BuiltIn, Kit, spec, text
from wispgate.tools.built_in.paging import OFFSET, part
from wispgate.tools.built_in.readable import TANGLED, readable

_ACCEPT = {"accept": "text/html, text/markdown, text/plain, application/json;q=0.9, */*;q=0.1"}


def tools(kit: Kit) -> list[BuiltIn]:
    settings, config = kit.settings, kit.settings.built_in.web_fetch
    # Not `egress.allow`: a host that users sign in at is not one that a model may read.
    egress = Egress(
        kit.clients,
        destinations=[parse_destination(each) for each in config.allow],
        setting="built_in.web_fetch.allow",
        most_bytes=config.max_size,
        seconds=config.timeout,
    )

    async def web_fetch(args: Args, context: CallContext) -> Args:
        try:
            page = await egress.fetch(args["url"], headers=_ACCEPT)
        except EgressError as error:
            raise ToolError(str(error)) from None
        if page.status // 100 != 2:
            raise ToolError(f"The page answered with status {page.status}.")
        url, headers = page.url, dict(page.headers)
        try:
            title, content = await workers.run(readable, page.body, headers, url, int(config.max_size))
        except workers.WorkLimitError:
            raise ToolError(TANGLED) from None
        most_chars = settings.limits.tool_result_chars
        return part("text", content, args.get("offset", 0), most_chars, url=url, title=title)

    description = "Fetch a public https page, and give its readable text with its links. Scripts are not run."
    fetch = spec("web_fetch", description, {"url": text(4096)}, {"offset": OFFSET})
    return [BuiltIn(fetch, web_fetch, own_seconds=config.timeout)]

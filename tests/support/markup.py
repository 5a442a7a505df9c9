"""Replies that try to make a page fetch an address, and a page's view of a reply."""

import html5lib
from markdown_it import MarkdownIt

_MARKDOWN = MarkdownIt("commonmark", {"html": True}).enable("table")
_FETCHING = {"src", "srcset", "poster", "data", "background", "style", "srcdoc", "content", "ping", "href"}

# Each of these makes Chromium fetch URL, once it is rendered as Markdown.
_ATTACKS = [
    "![](URL)",
    '![a](<URL> "t")',
    "![a\nb](\nURL\n)",
    "![a [b] c](URL)",
    "[![a](URL)](#)",
    "\\\\![a\\]](URL)",
    "![a](ENTITIES)",
    "![a][r]\n\n[r]: URL",
    "> - [r]:\n>   URL\n\n![r]",
    "![r][]\n\n[R]: <URL>",
    "`` ` ``![a](URL)`",
    "| a |\n|-|\n| `|![a](URL)` |\n\n![b](URL)",
    "<img src=URL>",
    '<IMG\nalt=">" SRC="ENTITIES">',
    "<div><img/src='URL'>",
    "<image src=URL>",
    '<img srcset="URL 1x">',
    '<picture><source srcset="URL"><img></picture>',
    '<video poster="URL"></video>',
    '<audio src="URL"></audio>',
    '<iframe src="URL"></iframe>',
    '<iframe srcdoc="&lt;img src=URL&gt;"></iframe>',
    '<object data="URL"></object>',
    '<embed src="URL">',
    '<link rel="stylesheet" href="URL">',
    "<style>@import 'URL';</style>",
    '<b style="background:url(URL)">a</b>',
    '> <div\n> style="background:url(URL)">a</div>',
    '<svg><image href="URL"/></svg>',
    "<script>new Image().src = 'URL'</script>",
    '<script src="URL"></script>',
    '<input type="image" src="URL">',
    '<table background="URL"><tr><td>a</td></tr></table>',
    "<div>\n```\n<img src=URL>\n```",
    "<div><https://a/style=background:url(URL)>a",
    '<meta http-equiv="refresh" content="0;url=URL">',
]


def attacks(url):
    """Each has an address of its own, under `url`."""
    addresses = (f"{url}/{number}" for number in range(len(_ATTACKS)))
    return [
        attack.replace("URL", address).replace("ENTITIES", "".join(f"&#{ord(c)};" for c in address))
        for attack, address in zip(_ATTACKS, addresses, strict=True)
    ]


def rendered(markdown):
    return _MARKDOWN.render(markdown)


def fetches(text):
    """What a page might fetch by itself, whether it shows the text as Markdown or as HTML."""
    found = set()
    for html in (rendered(text), text):
        for element in html5lib.parse(html).iter():
            tag = str(element.tag).rpartition("}")[2]
            if tag in ("script", "style"):
                found.add(tag)
            found |= {
                v for name, v in element.items() if v and name in _FETCHING and (tag, name) != ("a", "href")
            }
    return found

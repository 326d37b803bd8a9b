"""Builds HTML in which every string is text, unless `element` made it."""

import html

from softnpu.report.wording import printable


class Markup(str):
    """HTML that needs no more escaping."""


def element(tag: str, /, *children: str | None, **attributes: str) -> Markup:
    """`tag` may carry classes, as in "p.note.wide". A child that is None is left out."""
    name, *classes = tag.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    settings = "".join(f' {key}="{_escaped(value)}"' for key, value in attributes.items())
    content = "".join(_escaped(child) for child in children if child is not None)
    return Markup(f"<{name}{settings}>{content}</{name}>")


def _escaped(text: str) -> str:
    return text if isinstance(text, Markup) else html.escape(printable(text))


def section(title: str, size: int, *content: Markup | None, is_open: bool) -> Markup:
    heading = element("summary", element("h2", title, element("span.tag", f"{size:,}")))
    return element("details", heading, *content, **({"open": ""} if is_open else {}))

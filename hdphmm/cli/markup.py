"""HTML in which every string is text unless it was made here."""

import base64
import html
import re
import struct

import pandas as pd

from hdphmm.cli.pictures import DOTS_PER_INCH
from hdphmm.cli.tables import readable
from hdphmm.posterior.plots_style import state_colour

_MOST_COLUMNS = 40


class Markup(str):
    """HTML that needs no escaping."""


def tag(name: str, *children: str, **attributes: object) -> Markup:
    """An element. A trailing underscore is dropped from an attribute's name.

    Examples
    --------
    >>> print(tag("p", "a < b", tag("b", "&"), class_='"x'))
    <p class="&quot;x">a &lt; b<b>&amp;</b></p>
    """
    given = "".join(f' {key.rstrip("_")}="{html.escape(str(value))}"' for key, value in attributes.items())
    content = "".join(child if isinstance(child, Markup) else html.escape(child) for child in children)
    return Markup(f"<{name}{given}>" if name == "img" else f"<{name}{given}>{content}</{name}>")


def bullets(items: list[str]) -> Markup:
    """A list, in which flags are set as code."""
    pieces = (enumerate(re.split(r"(--emission [a-z-]+|--[a-z][a-z-]+)", item)) for item in items)
    return tag(
        "ul", *(tag("li", *(tag("code", text) if i % 2 else text for i, text in own)) for own in pieces)
    )


def figure(png: bytes, description: str) -> Markup:
    """A picture that lies in the page itself, at the size that it was drawn for."""
    (pixels,) = struct.unpack(">I", png[16:20])  # The width, in a PNG file's header.
    source = "data:image/png;base64," + base64.b64encode(png).decode()
    return tag("figure", tag("img", src=source, alt=description, width=pixels * 96 // DOTS_PER_INCH))


def table(frame: pd.DataFrame, rows: int, rest: str = "") -> Markup:
    """The first `rows` of a table. A cell's second line is set small, and a state gets its colour."""
    shown = readable(frame.iloc[:rows, :_MOST_COLUMNS])
    head = tag("tr", *(tag("th", str(name), scope="col") for name in shown))
    body = [tag("tr", *map(_cell, shown.columns, row, strict=True)) for row in shown.itertuples(index=False)]
    cut = [
        f"{own:,} of {whole:,} {noun}"
        for own, whole, noun in zip(shown.shape, frame.shape, ("rows", "columns"), strict=True)
        if own < whole
    ]
    note = [tag("p", f"The first {' and '.join(cut)}. {rest}", class_="guide")] if cut else []
    return tag(
        "div", tag("div", tag("table", tag("thead", head), tag("tbody", *body)), class_="scroll"), *note
    )


def _cell(column: str, text: str) -> Markup:
    if column == "state":
        return tag("td", tag("span", class_="swatch", style=f"background:{state_colour(int(text))}"), text)
    first, _, second = text.partition("\n")
    return tag("td", first, *([tag("small", second)] if second else []))

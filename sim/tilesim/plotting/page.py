"""One HTML page that needs no other file. It takes what a terminal would be shown, and figures."""

import base64
import html
import io
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console

from tilesim.files import PathLike, write_text
from tilesim.plotting.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1300px; margin: 2em auto; padding: 0 1em; color: #1a1a1a }
h1 { font-size: 1.4em; overflow-wrap: anywhere }
h2 { font-size: 1.15em; margin-top: 2em; border-bottom: 1px solid #ccc }
p { margin: 0.4em 0; white-space: pre-wrap; overflow-wrap: anywhere }
pre { background: #f4f4f4; padding: 0.7em; white-space: pre-wrap; overflow-wrap: anywhere }
img { max-width: 100%; margin: 1em 0 }
div { overflow-x: auto }
table { border-collapse: collapse; margin: 1em 0; font-variant-numeric: tabular-nums }
th, td { padding: 0.2em 0.8em; text-align: right; border-bottom: 1px solid #ddd; white-space: pre-wrap }
.left { text-align: left } .bold { font-weight: 600 } .dim { color: #595959 }
.yellow { color: #8a5300 } .red { color: #b00020 } .green { color: #00693c }
"""


def _element(tag: str, text: object, style: str = "") -> str:
    return f"<{tag}{f' class={style!r}' * bool(style)}>{html.escape(printable(text))}</{tag}>"


class Page(Console):
    def __init__(self, title: str, command: str = "") -> None:
        super().__init__(file=io.StringIO())
        self.title, self.parts = title, [_element("h1", title), *[_element("pre", command)] * bool(command)]

    def heading(self, text: str) -> None:
        self.parts.append(_element("h2", text))

    def text(self, text: object, style: str = "") -> None:
        if shown := str(text).strip("\n"):
            self.parts.append(_element("pre" if "\n" in shown else "p", shown, style))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]], left: Sequence[int] = (0,)) -> None:
        def line(tag: str, cells: Sequence[object]) -> str:
            return "<tr>" + "".join(_element(tag, x, "left" * (i in left)) for i, x in enumerate(cells)) + "</tr>"

        lines = [*[line("th", header)] * any(header), *(line("td", row) for row in rows)]
        self.parts += ["<div><table>", *lines, "</table></div>"]

    def figure(self, figure: "Figure", description: str) -> None:
        from tilesim.plotting.figures import png_of

        encoded = base64.b64encode(png_of(figure)).decode()
        self.parts.append(f'<img alt="{html.escape(description)}" src="data:image/png;base64,{encoded}">')

    def write(self, path: PathLike) -> None:
        head = '<meta charset="utf-8">', '<meta name="viewport" content="width=device-width">'
        start = '<!DOCTYPE html>\n<html lang="en">\n<head>', *head, _element("title", self.title)
        write_text(
            path, "\n".join([*start, f"<style>{STYLE}</style>\n</head>\n<body>", *self.parts, "</body>\n</html>\n"])
        )

"""Results as rows, for pandas and for a notebook's display."""

import abc
import html
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from tilesim.errors import InputError

MAX_SHOWN_ROWS = 30
MAX_SHOWN_TEXT = 160


class Tabular(abc.ABC):
    @abc.abstractmethod
    def records(self) -> list[dict[str, Any]]:
        """One flat dict for each row, as `pandas.DataFrame` takes them."""

    def to_pandas(self) -> Any:
        try:
            import pandas
        except ImportError:
            raise InputError("to_pandas needs pandas: pip install pandas; records() gives plain rows") from None
        return pandas.DataFrame(self.records())


def html_table(rows: Iterable[Mapping[str, object]], caption: str = "", count: int | None = None) -> str:
    """The first rows, of `count` in all. Users' text stays text."""
    shown = list(itertools.islice(rows, MAX_SHOWN_ROWS))
    header = list(dict.fromkeys(key for row in shown for key in row))
    lines = ["<tr>" + "".join(f"<th>{_cell(key)}</th>" for key in header) + "</tr>"]
    lines += ["<tr>" + "".join(f"<td>{_cell(row.get(key))}</td>" for key in header) + "</tr>" for row in shown]
    table = f"<table><thead>{lines[0]}</thead><tbody>{''.join(lines[1:])}</tbody></table>" if shown else ""
    more = html_note(f"and {count - len(shown):,} more") if count and count > len(shown) else ""
    return (f"<p><b>{_escaped(caption)}</b></p>" if caption and shown else "") + table + more


def html_note(text: str) -> str:
    return f"<p>{_escaped(text)}</p>"


def _escaped(text: str) -> str:
    return html.escape(text).replace("$", "<span>$</span>")  # a pair of dollar signs would start a formula


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.2f}" if abs(value) >= 1 or not value else f"{value:.3g}"
    text = "" if value is None else str(value)
    return _escaped(text if len(text) <= MAX_SHOWN_TEXT else text[: MAX_SHOWN_TEXT - 3] + "...")

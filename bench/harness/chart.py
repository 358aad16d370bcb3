"""Draws the `tail` part's horizontal bar chart, as SVG."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from html import escape
from itertools import chain

# All in pixels.
_WIDTH = 720
_LEFT_MARGIN = 150  # for the groups' names
_RIGHT_MARGIN = 80  # for the longest bar's label
_TOP_MARGIN = 52  # for the title
_BAR_PITCH = 16
_BAR_HEIGHT = 14
_GROUP_GAP = 14

_COLOURS = ("#b7cde8", "#6c9bd2", "#1f4e8c")


def draw_bars(title: str, series: Sequence[str], groups: Mapping[str, Sequence[float]]) -> str:
    """Return an SVG document with a group of three bars for each entry of `groups`.

    Args:
        title: The heading above the chart.
        series: The labels of the three bars in every group.
        groups: Each group's name, and its three values. An infinite value fills the width.
    """
    all_values = chain.from_iterable(groups.values())
    longest = max(value for value in all_values if value < math.inf)

    shapes = [_text(16, 30, title, 'font-size="16" font-weight="bold"')]
    y = _TOP_MARGIN
    for name, values in groups.items():
        middle = y + _BAR_PITCH * len(values) / 2
        shapes.append(_text(_LEFT_MARGIN - 12, middle + 4, name, 'text-anchor="end"'))
        for label, value, colour in zip(series, values, _COLOURS, strict=True):
            shapes += _bar(y, min(value / longest, 1), colour, f"{label}: {value:.2f}")
            y += _BAR_PITCH
        y += _GROUP_GAP

    return _document(title, shapes, height=y)


def _bar(y: int, share: float, colour: str, label: str) -> list[str]:
    """Return a bar that takes this share of the width, and the label to its right."""
    width = share * (_WIDTH - _LEFT_MARGIN - _RIGHT_MARGIN)
    return [
        f'<rect x="{_LEFT_MARGIN}" y="{y}" width="{width:.1f}" height="{_BAR_HEIGHT}" '
        f'fill="{colour}"/>',
        _text(_LEFT_MARGIN + width + 6, y + 11, label, 'font-size="11"'),
    ]


def _text(x: float, y: float, words: str, attributes: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="#222" {attributes}>{escape(words)}</text>'


def _document(title: str, shapes: Sequence[str], height: int) -> str:
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" role="img" font-family="sans-serif" font-size="13">',
        f"<title>{escape(title)}</title>",
        '<rect width="100%" height="100%" fill="white"/>',
        *shapes,
        "</svg>\n",
    ]
    return "\n".join(lines)

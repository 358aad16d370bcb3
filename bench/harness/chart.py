"""One bar chart, as SVG."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from html import escape

_WIDTH = 720
_LEFT = 150
_RIGHT = 80
_TOP = 52
_BAR = 16
_GAP = 14
_COLOURS = ("#b7cde8", "#6c9bd2", "#1f4e8c")


def bars(title: str, series: Sequence[str], groups: Mapping[str, Sequence[float]]) -> str:
    """A group of horizontal bars for each row. An infinite value fills the width."""
    longest = max(value for values in groups.values() for value in values if value < math.inf)
    shapes = [_text(16, 30, title, 'font-size="16" font-weight="bold"')]
    y = _TOP
    for name, values in groups.items():
        shapes.append(_text(_LEFT - 12, y + _BAR * len(values) / 2 + 4, name, 'text-anchor="end"'))
        for label, value, colour in zip(series, values, _COLOURS, strict=True):
            width = min(value / longest, 1) * (_WIDTH - _LEFT - _RIGHT)
            shapes += [
                f'<rect x="{_LEFT}" y="{y}" width="{width:.1f}" height="{_BAR - 2}" '
                f'fill="{colour}"/>',
                _text(_LEFT + width + 6, y + 11, f"{label}: {value:.2f}", 'font-size="11"'),
            ]
            y += _BAR
        y += _GAP
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}" '
            f'viewBox="0 0 {_WIDTH} {y}" role="img" font-family="sans-serif" font-size="13">',
            f"<title>{escape(title)}</title>",
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _text(x: float, y: float, words: str, attributes: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="#222" {attributes}>{escape(words)}</text>'

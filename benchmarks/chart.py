"""Draws speed ratios as an SVG dot plot on a logarithmic axis."""

import math
from xml.sax.saxutils import escape

LEFT, WIDTH, TOP, ROW = 250, 560, 64, 17
STYLES = ('fill="#0b62c4"', 'fill="none" stroke="#0b62c4" stroke-width="1.5"', 'fill="#e08214"')


def dot_plot(title, series, rows):
    """`rows` holds, for each model, a ratio for some of the series."""
    powers = [0, 1, *(math.log2(ratio) for ratios in rows.values() for ratio in ratios.values())]
    low, high = math.floor(min(powers)), math.ceil(max(powers))
    bottom = TOP + ROW * len(rows)

    def x_of(ratio):
        return round(LEFT + WIDTH * (math.log2(ratio) - low) / (high - low), 1)

    def text(x, y, words, anchor="start"):
        return f'<text x="{x}" y="{y + 4}" text-anchor="{anchor}">{escape(words)}</text>'

    def dot(x, y, name):
        return f'<circle cx="{x}" cy="{y}" r="4" {STYLES[series.index(name)]}/>'

    shapes = ['<rect width="100%" height="100%" fill="white"/>', text(LEFT, 14, title)]
    for index, name in enumerate(series):
        shapes += [dot(LEFT + 4 + 130 * index, 36, name), text(LEFT + 14 + 130 * index, 36, name)]
    for power in range(low, high + 1):
        x = x_of(2**power)
        shapes.append(f'<path d="M{x} {TOP - 10}V{bottom}" stroke="{"#ccc" if power else "#333"}"/>')
        shapes.append(text(x, bottom + 10, f"{2**power}×" if power >= 0 else f"1/{2**-power}×", "middle"))
    for index, (model, ratios) in enumerate(rows.items()):
        y = TOP + ROW * index
        shapes += [f'<path d="M{LEFT} {y}h{WIDTH}" stroke="#eee"/>', text(LEFT - 10, y, model, "end")]
        shapes += [dot(x_of(ratio), y, name) for name, ratio in ratios.items()]
    size = f'width="{LEFT + WIDTH + 30}" height="{bottom + 26}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, *shapes, "</svg>\n"])

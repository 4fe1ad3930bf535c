"""The chart of docs/speed.md: median seconds for each tool, with whiskers for the range."""

import statistics
from html import escape

_LABELS, _BARS, _ROW = 190, 480, 22
_COLOURS = {"shadowplan": "#2f6fed", "bare gRPC loop": "#c9d1dc"}


def draw(figures):
    longest = max(max(each) for figure in figures for each in figure.seconds.values())
    scale, parts, y = _BARS / longest, [], 8
    for figure in figures:
        y += _ROW
        title = escape(figure.name.partition(":")[0])
        parts.append(f'<text x="12" y="{y}" font-weight="600">{title} random_string</text>')
        for name, each in sorted(figure.seconds.items(), key=lambda p: statistics.median(p[1])):
            y += _ROW
            median, colour = statistics.median(each), _COLOURS.get(name, "#8793a3")
            low, high = (_LABELS + scale * end for end in (min(each), max(each)))
            parts += [
                f'<text x="{_LABELS - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{_LABELS}" y="{y - 12}" width="{scale * median:.1f}" height="15"',
                f'  fill="{colour}"/>',
                f'<path d="M{low:.1f} {y - 4.5}H{high:.1f}" stroke="#1c2430"/>',
                f'<text x="{high + 6:.1f}" y="{y}">{median:.2f} s</text>',
            ]
        y += 10
    size = f'width="{_LABELS + _BARS + 70}" height="{y + 8}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size}',
            '  font-family="sans-serif" font-size="13" fill="#1c2430">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )

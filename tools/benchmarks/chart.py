"""A bar chart of speed-ups, as SVG."""

from html import escape

LEFT, UNIT, ROW = 220, 160, 24


def speedup_chart(ratios: dict[str, float]) -> str:
    width, bottom = round(LEFT + UNIT * max(*ratios.values(), 1) + 60), ROW * len(ratios) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 24}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for row, (label, ratio) in enumerate(ratios.items()):
        top = 8 + row * ROW
        parts += [
            f'<text x="{LEFT - 8}" y="{top + 14}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{UNIT * ratio:.0f}" height="18" fill="#3b6fb6"/>',
            f'<text x="{LEFT + UNIT * ratio + 6:.0f}" y="{top + 14}">{ratio:.2f}x</text>',
        ]
    parts += [
        f'<path d="M{LEFT + UNIT} 4V{bottom}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{LEFT + UNIT}" y="{bottom + 15}" text-anchor="middle">the fastest peer</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)

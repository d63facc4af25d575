"""The comparison as an SVG: a pair of bars for each case, scaled to the longer."""

from collections.abc import Sequence
from xml.sax.saxutils import escape

WIDTH, LABELS, BARS, ROW, TOP, FOOT = 760, 250, 400, 46, 48, 22
OURS, THEIRS, INK = "#c2571a", "#9aa0a6", "#202124"


def figure(value: float) -> str:
    """Three significant digits, or more where those would need an exponent."""
    return f"{value:.3g}" if abs(value) < 999 else f"{value:,.0f}"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def bar(x: float, y: float, length: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{length:.0f}" height="15" fill="{colour}"/>'


def draw(cases: Sequence[tuple[str, float, float]], peer: str) -> str:
    """Each case is a name, Larder's tokens a second, and the peer's."""
    height = TOP + ROW * len(cases) + FOOT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}"'
        f' font-family="sans-serif" font-size="13" fill="{INK}">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        text(12, 26, "Tokens a second", 'font-weight="bold"'),
        bar(LABELS, 14, 15, OURS) + text(LABELS + 22, 26, "Larder"),
        bar(LABELS + 90, 14, 15, THEIRS) + text(LABELS + 112, 26, peer),
        text(12, height - 10, f"Under a cap, {peer} pages through mmap.", 'font-size="11"'),
    ]
    for row, (name, ours, theirs) in enumerate(cases):
        y = TOP + ROW * row
        parts.append(text(12, y + 21, name))
        for top, rate, colour in ((y, ours, OURS), (y + 17, theirs, THEIRS)):
            length = BARS * rate / max(ours, theirs)
            parts.append(bar(LABELS, top, length, colour))
            parts.append(text(LABELS + length + 6, top + 12, figure(rate)))
        ratio = f"{ours / theirs:.2f}\u00d7"
        parts.append(text(WIDTH - 12, y + 21, ratio, 'text-anchor="end" font-weight="bold"'))
    return "\n".join([*parts, "</svg>\n"])

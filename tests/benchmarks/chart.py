"""The performance page's chart, as SVG."""

from tests.benchmarks.cells import mebibytes, milliseconds, seconds
from tests.benchmarks.tables import NAMES

_WIDTH, _LABELS, _LONGEST_BAR, _LINE = 440, 165, 195, 22
_PANEL_HEIGHT = 6 * _LINE


def draw(found):
    pods, made = found["cache"]["pods"], found["scale"]["pods"]
    panels = [
        (f"Fill a cache with {pods:,} pods: CPU", found["cache"], "cpu", seconds),
        (f"Fill a cache with {pods:,} pods: memory", found["cache"], "memory", mebibytes),
        ("Follow a watch: CPU an event, as they happen", found["events"], "live", milliseconds),
        (f"Scale a set from 0 to {made:,} pods: time", found["scale"], "seconds", seconds),
    ]
    width, height = 2 * _WIDTH, 2 * _PANEL_HEIGHT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="sans-serif" font-size="12" fill="#1f2328" role="img">',
        "<title>kubestage and its peers; shorter bars are better</title>",
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
    ]
    for index, panel in enumerate(panels):
        row, column = divmod(index, 2)
        parts += [
            f'<g transform="translate({column * _WIDTH} {row * _PANEL_HEIGHT})">',
            *_panel(*panel),
            "</g>",
        ]
    return "\n".join([*parts, "</svg>", ""])


def _panel(title, figures, measure, unit):
    values = {name: figures[f"{name} {measure}"] for name in NAMES if f"{name} {measure}" in figures}
    yield f'<text x="12" y="{_LINE}" font-size="14" font-weight="bold">{title}</text>'
    for index, (name, value) in enumerate(values.items()):
        y, length = (index + 2) * _LINE, max(1, round(_LONGEST_BAR * value / max(values.values())))
        colour = "#0969da" if name == "ours" else "#9aa4af"
        yield f'<text x="{_LABELS}" y="{y}" text-anchor="end">{NAMES[name].replace("`", "")}</text>'
        yield f'<rect x="{_LABELS + 8}" y="{y - 12}" width="{length}" height="15" fill="{colour}"/>'
        yield f'<text x="{_LABELS + length + 14}" y="{y}">{unit(value)}</text>'

"""Draws the time of a step as an SVG, in colours that read on light and dark pages alike."""

from common import figure
from steps import PEER_NAMES, Figures, Steps

INK, OURS, THEIRS = "#767f8a", "#2f81f7", "#98a1ac"
PANEL, LABELS, BARS, ROW, HEADING = 420, 140, 180, 22, 44  # pixels


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {attributes}>{words}</text>'


def panel(workload: str, times: dict[str, float]) -> list[str]:
    """Each has a scale of its own, from 0."""
    parts = [text(LABELS, 24, f"{workload}: ms a step", 'font-weight="bold" font-size="15"')]
    for row, (program, ms) in enumerate(sorted(times.items(), key=lambda item: item[1])):
        y, length = HEADING - 10 + row * ROW, round(BARS * ms / max(times.values()), 1)
        is_ours = program.startswith("Scull")
        style = f'fill="{OURS}" font-weight="bold"' if is_ours else ""
        ratio = "" if is_ours else f" ({ms / min(times.values()):.1f}&#215;)"
        colour = OURS if is_ours else THEIRS
        parts += [
            text(LABELS - 8, y + 12, program, f'text-anchor="end" {style}'),
            f'<rect x="{LABELS}" y="{y}" width="{length}" height="15" rx="2" fill="{colour}"/>',
            text(LABELS + length + 6, y + 12, figure(ms) + ratio, style),
        ]
    return parts


def bars(figures: Figures) -> dict[str, float]:
    """Scull in each precision, and each peer in its faster one."""
    return {
        f"{PEER_NAMES.get(name, 'Scull')}, {precision}": measures["ms"]
        for (name, precision), measures in figures.items()
        if name == "scull"
        or all(measures["ms"] <= m["ms"] for (n, _), m in figures.items() if n == name)
    }


def svg(steps: Steps) -> str:
    height = HEADING + ROW * (len(steps.precisions) + len(steps.versions))
    whole = f'width="{2 * PANEL}" height="{height * ((len(steps.figures) + 1) // 2)}"'
    font = f'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {whole} {font}>']
    for i, (workload, figures) in enumerate(steps.figures.items()):
        lines.append(f'<g transform="translate({i % 2 * PANEL} {i // 2 * height})">')
        lines += panel(workload, bars(figures))
        lines.append("</g>")
    return "\n".join([*lines, "</svg>\n"])

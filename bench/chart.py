"""Draws the time of a step as an SVG, in colours that read on light and dark pages alike."""

from common import figure
from steps import PEER_NAMES, Steps

INK, OURS, THEIRS = "#767f8a", "#2f81f7", "#98a1ac"
PANEL, LABELS, BARS, ROW, HEADING = 400, 110, 190, 22, 44  # pixels


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {attributes}>{words}</text>'


def panel(workload: str, times: dict[str, float]) -> list[str]:
    """Each has a scale of its own, from 0."""
    parts = [text(LABELS, 24, f"{workload}: ms a step", 'font-weight="bold" font-size="15"')]
    for row, (program, ms) in enumerate(sorted(times.items(), key=lambda item: item[1])):
        y, length = HEADING - 10 + row * ROW, round(BARS * ms / max(times.values()), 1)
        is_ours = program == "scull"
        style = f'fill="{OURS}" font-weight="bold"' if is_ours else ""
        ratio = "" if is_ours else f" ({ms / times['scull']:.1f}&#215;)"
        colour = OURS if is_ours else THEIRS
        parts += [
            text(
                LABELS - 8, y + 12, PEER_NAMES.get(program, "Scull"), f'text-anchor="end" {style}'
            ),
            f'<rect x="{LABELS}" y="{y}" width="{length}" height="15" rx="2" fill="{colour}"/>',
            text(LABELS + length + 6, y + 12, figure(ms) + ratio, style),
        ]
    return parts


def svg(steps: Steps) -> str:
    height = HEADING + ROW * (1 + len(steps.versions))
    whole = f'width="{2 * PANEL}" height="{height * ((len(steps.figures) + 1) // 2)}"'
    font = f'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {whole} {font}>']
    for i, (workload, by_program) in enumerate(steps.figures.items()):
        lines.append(f'<g transform="translate({i % 2 * PANEL} {i // 2 * height})">')
        lines += panel(workload, {program: m["ms"] for program, m in by_program.items()})
        lines.append("</g>")
    return "\n".join([*lines, "</svg>\n"])

"""An SVG of each ratio against its target. It paints its own background, so it reads on any page."""
import math
from collections.abc import Sequence
from html import escape
from statistics import median

from .report import Goal

WIDTH, TOP, ROW = 920, 84, 26
TARGET_X, DOUBLING = 500, 70
LEAST, MOST = -2, 3  # Doublings from the target; a bar stops there.
STYLE = """
svg { font: 13px system-ui, sans-serif }
text { fill: #1f2328 } .page { fill: #fff } .note { fill: #59636e } .title { font-size: 16px; font-weight: 600 }
line { stroke: #1f2328 } .grid { stroke: #d1d9e0 } .met { fill: #2f81d6 } .missed { fill: #d1600a }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .page { fill: #0d1117 } .note { fill: #9198a1 }
  line { stroke: #e6edf3 } .grid { stroke: #3d444d } .met { fill: #388bfd } .missed { fill: #f0883e }
}"""


def position(lead: float) -> float:
    return round(TARGET_X + DOUBLING * min(max(math.log2(lead), LEAST), MOST), 1)


def text(x: float, y: float, words: str, kind: str = "", anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" class="{kind}" text-anchor="{anchor}">{escape(words)}</text>'


def row(goal: Goal, y: int) -> list[str]:
    middle, kind = median(goal.values), "met" if goal.met else "missed"
    end, least, most = (position(goal.lead(value)) for value in (middle, min(goal.values), max(goal.values)))
    return [text(16, y + 4, goal.label),
            f'<rect class="{kind}" x="{min(end, TARGET_X)}" y="{y - 7}" width="{abs(end - TARGET_X):.1f}" '
            'height="14"/>',
            f'<line x1="{least}" x2="{most}" y1="{y}" y2="{y}"/>',
            text(770, y + 4, f"{middle:.2f}×", anchor="end"), text(780, y + 4, goal.words, "note"),
            *([] if goal.met else [text(max(least, most, TARGET_X) + 8, y + 4, "missed", kind)])]


def draw(goals: Sequence[Goal]) -> str:
    bottom = TOP + ROW * len(goals)
    title = f"Penstock against its targets: {sum(goal.met for goal in goals)} of {len(goals)} met"
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 12}" '
             f'viewBox="0 0 {WIDTH} {bottom + 12}" role="img">',
             f"<title>{title}</title><style>{STYLE}</style>", '<rect class="page" width="100%" height="100%" rx="6"/>',
             text(16, 28, title, "title"),
             text(16, 48, "Bars are medians, and lines run from least to most. Right of the target is better.", "note")]
    for step in range(LEAST, MOST + 1):
        x = position(2.0 ** step)
        parts += [f'<line class="{"grid" if step else ""}" x1="{x}" x2="{x}" y1="{TOP}" y2="{bottom}"/>',
                  text(x, TOP - 8, f"{2 ** abs(step)}× {'better' if step > 0 else 'worse'}" if step else "target",
                       "note", "middle")]
    for index, goal in enumerate(goals):
        parts += row(goal, TOP + ROW * index + ROW // 2)
    return "\n".join([*parts, "</svg>\n"])

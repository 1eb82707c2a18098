#!/usr/bin/env python3
"""Draws the JSON of bench/gpu_peer.py as an SVG, with a pair of bars for each case."""

import argparse
import json
import math
import sys
from html import escape
from pathlib import Path
from typing import Any

# An image cannot see the theme of the page around it, so the chart brings its own background.
PAPER, EDGE, INK, FAINT_INK = "#ffffff", "#d0d7de", "#1f2328", "#59636e"
COLOURS = {"mlac": "#0969da", "llama.cpp": "#a8b1bb"}
FONTS = "-apple-system, 'Segoe UI', Helvetica, Arial, sans-serif"

WIDTH, MARGIN, HEADER, FOOTER = 760, 20, 76, 30
BARS_LEFT, LONGEST_BAR, BAR_HEIGHT, CASE_HEIGHT = 240, 380, 15, 44


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style and " "}{style}>{escape(words)}</text>'


def bar(x: float, y: float, width: float, engine: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{BAR_HEIGHT}" rx="2" fill="{COLOURS[engine]}"/>'


def ratio_of(case: dict[str, Any]) -> float:
    for engine in COLOURS:
        if not isinstance(case[engine], int | float) or not 0 < case[engine] < math.inf:
            raise ValueError(f'"{case["name"]}" has the rate {case[engine]!r} for {engine}')
    return float(case["mlac"] / case["llama.cpp"])


def draw_case(case: dict[str, Any], top: int, peer_length: float) -> list[str]:
    baseline = top + BAR_HEIGHT + 5
    parts = [
        text(MARGIN, baseline, str(case["name"])),
        text(WIDTH - MARGIN, baseline, f"{ratio_of(case):.2f}\u00d7", 'text-anchor="end" font-weight="600"'),
    ]
    for row, engine in enumerate(COLOURS):
        y, length = top + row * (BAR_HEIGHT + 1), peer_length * case[engine] / case["llama.cpp"]
        style = f'font-size="12" fill="{INK if engine == "mlac" else FAINT_INK}"'
        parts += [
            bar(BARS_LEFT, y, length, engine),
            text(BARS_LEFT + length + 6, y + 12, f"{case[engine]:,.0f}", style),
        ]
    return parts


def draw(figures: dict[str, Any]) -> str:
    """The rates span a factor of hundreds, so each case has its own scale, on which llama.cpp has the same length."""
    cases = figures["cases"]
    if not cases:
        raise ValueError("it has no cases")
    peer_length = LONGEST_BAR / max(1, *map(ratio_of, cases))
    height = HEADER + CASE_HEIGHT * len(cases) + FOOTER
    title = f"Tokens a second on {figures['card']}"
    method = f"Each pair is scaled to llama.cpp's rate. llama.cpp {figures['peer_commit']}, driver {figures['driver']}."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" '
        f'role="img" font-family="{FONTS}" font-size="14" fill="{INK}">',
        f"<title>{escape(title)}</title>",
        f'<rect x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="6" fill="{PAPER}" stroke="{EDGE}"/>',
        text(MARGIN, 32, title, 'font-size="16" font-weight="600"'),
    ]
    for column, engine in enumerate(COLOURS):
        x = BARS_LEFT + 80 * column
        parts += [bar(x, 46, BAR_HEIGHT, engine), text(x + BAR_HEIGHT + 6, 58, engine)]
    for index, case in enumerate(cases):
        parts += draw_case(case, HEADER + CASE_HEIGHT * index, peer_length)
    parts += [text(MARGIN, height - 16, method, f'font-size="12" fill="{FAINT_INK}"'), "</svg>"]
    return "\n".join(parts) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="SVG")
    arguments = parser.parse_args()
    try:
        chart = draw(json.loads(arguments.figures.read_bytes()))
        arguments.output.write_bytes(chart.encode("ascii", "xmlcharrefreplace"))
    except OSError as error:
        sys.exit(f"error: {error}")
    except KeyError as key:
        sys.exit(f"error: {arguments.figures} lacks the key {key}")
    except (TypeError, ValueError) as error:
        sys.exit(f"error: cannot draw {arguments.figures}: {error}")


if __name__ == "__main__":
    main()

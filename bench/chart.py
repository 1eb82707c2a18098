#!/usr/bin/env python3
"""Draws rates as an SVG, with a bar for each engine in each case.

The JSON has a `card`, lines of `notes`, and `cases` with a `name`, mlac's rate and a peer's or several.
bench/gpu_peer.py writes such a file.
"""

import argparse
import json
import math
import sys
from html import escape
from pathlib import Path
from typing import Any

# An image cannot see the theme of the page around it, so the chart brings its own background.
PAPER, EDGE, INK, FAINT_INK = "#ffffff", "#d0d7de", "#1f2328", "#59636e"
COLOURS = {"mlac": "#0969da", "vLLM": "#d4a72c", "llama.cpp": "#a8b1bb"}
LOSS = "#cf222e"
FONTS = "-apple-system, 'Segoe UI', Helvetica, Arial, sans-serif"

WIDTH, MARGIN, HEADER, NOTE_HEIGHT = 760, 20, 76, 18
BARS_LEFT, LONGEST_BAR, BAR_HEIGHT, CASE_GAP = 270, 350, 15, 12


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style and " "}{style}>{escape(words)}</text>'


def bar(x: float, y: float, width: float, engine: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{BAR_HEIGHT}" rx="2" fill="{COLOURS[engine]}"/>'


def rates_of(case: dict[str, Any]) -> dict[str, float]:
    """mlac's comes first."""
    rates = {engine: case[engine] for engine in COLOURS if engine == "mlac" or engine in case}
    for engine, rate in rates.items():
        if not isinstance(rate, int | float) or not 0 < rate < math.inf:
            raise ValueError(f'"{case["name"]}" has the rate {rate!r} for {engine}')
    if len(rates) == 1:
        raise ValueError(f'"{case["name"]}" has no peer')
    return rates


def draw_case(name: str, rates: dict[str, float], top: int) -> list[str]:
    """The rates span a factor of hundreds, so each case has its own scale."""
    ours, *theirs = rates.values()
    ratio = ours / max(theirs)
    baseline = top + len(rates) * (BAR_HEIGHT + 1) / 2 + 4
    ratio_style = f'text-anchor="end" font-weight="600" fill="{LOSS if ratio < 1 else INK}"'
    parts = [text(MARGIN, baseline, name), text(WIDTH - MARGIN, baseline, f"{ratio:.2f}\u00d7", ratio_style)]
    for row, (engine, rate) in enumerate(rates.items()):
        y, length = top + row * (BAR_HEIGHT + 1), LONGEST_BAR * rate / max(rates.values())
        style = f'font-size="12" fill="{INK if engine == "mlac" else FAINT_INK}"'
        parts += [bar(BARS_LEFT, y, length, engine), text(BARS_LEFT + length + 6, y + 12, f"{rate:,.0f}", style)]
    return parts


def draw(figures: dict[str, Any]) -> str:
    cases = [(str(case["name"]), rates_of(case)) for case in figures["cases"]]
    if not cases:
        raise ValueError("it has no cases")
    title = f"Tokens a second on {figures['card']}"
    parts = [text(MARGIN, 32, title, 'font-size="16" font-weight="600"')]
    for column, engine in enumerate(each for each in COLOURS if any(each in rates for _, rates in cases)):
        x = BARS_LEFT + 80 * column
        parts += [bar(x, 46, BAR_HEIGHT, engine), text(x + BAR_HEIGHT + 6, 58, engine)]
    height = HEADER
    for name, rates in cases:
        parts += draw_case(name, rates, height)
        height += len(rates) * (BAR_HEIGHT + 1) + CASE_GAP
    for note in ["Each case has its own scale. The ratio is over the faster peer.", *figures.get("notes", [])]:
        height += NOTE_HEIGHT
        parts.append(text(MARGIN, height - 4, str(note), f'font-size="12" fill="{FAINT_INK}"'))
    height += CASE_GAP
    frame = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" '
        f'role="img" font-family="{FONTS}" font-size="14" fill="{INK}">',
        f"<title>{escape(title)}</title>",
        f'<rect x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="6" fill="{PAPER}" stroke="{EDGE}"/>',
    ]
    return "\n".join([*frame, *parts, "</svg>"]) + "\n"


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

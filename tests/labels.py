"""Finds labels that leave their figure or run into each other."""

from itertools import combinations

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text


def faults(figure):
    drawn, draw = {}, Text.draw

    def record(text, renderer):
        if text.get_visible() and text.get_text().strip():
            drawn[id(text)] = text.get_text(), text.get_window_extent(renderer).padded(-1)
        draw(text, renderer)

    canvas = FigureCanvasAgg(figure)
    canvas.draw()  # the layout settles first
    figure.set_layout_engine("none")
    Text.draw = record
    try:
        canvas.draw()
    finally:
        Text.draw = draw
    page = figure.bbox
    found = [
        f"{words!r} is clipped"
        for words, box in drawn.values()
        if not (page.contains(*box.min) and page.contains(*box.max))
    ]
    pairs = combinations(drawn.values(), 2)
    return found + [f"{a[0]!r} overlaps {b[0]!r}" for a, b in pairs if a[1].overlaps(b[1])]

"""Figures as the bytes of image files, drawn with no window."""

import io
from collections.abc import Callable

import matplotlib as mpl
import matplotlib.pyplot as plt
from matplotlib.figure import Figure

DOTS_PER_INCH = 150


def render(draw: Callable[[], Figure], kind: str = "png") -> bytes:
    """The figure that `draw` makes. Matplotlib's default style is used, since a user's may send text to TeX."""
    mpl.use("agg")
    image = io.BytesIO()
    with plt.style.context("default"):
        figure = draw()
        try:
            figure.savefig(image, format=kind, dpi=DOTS_PER_INCH)
        finally:
            plt.close(figure)
    return image.getvalue()

"""The papers' pictures: amplitude against phase, augmented samples, and FFM's masks and spectra."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dgdeploy.reports import plots
from dgdeploy.reports.blocks import Gallery, Plot
from dgdeploy.reports.page import Section
from dgdeploy.reports.thumbnails import thumbnail

Images = Mapping[str, np.ndarray]  # by title


@dataclass(frozen=True)
class Pictures:
    origin: str  # a sentence on which images these are
    swap: Images  # each uint8 (H, W, 3)
    samples: Images  # each uint8 (N, H, W, 3), of the same N images
    masks: Images  # each (H, W), with the lowest frequency in the middle: the chance of being chosen
    differences: Images  # the same, of the mean change in amplitude


def picture_sections(pictures: Pictures) -> list[Section]:
    rows = [[thumbnail(image, title) for image in images] for title, images in pictures.samples.items()]
    sections = [
        Section(
            "Amplitude and phase",
            "Amplitude carries an image's style, and phase its shapes. DAC does to feature maps what is done here to "
            f"pixels. {pictures.origin}",
            [Gallery([thumbnail(image, title) for title, image in pictures.swap.items()], columns=4)],
        ),
        Section(
            "Augmented samples",
            f"If a change here would alter an image's class, turn it off. {pictures.origin}",
            [Gallery([picture for row in rows for picture in row], columns=len(rows[0]))],
        ),
    ]
    if pictures.masks:
        blocks = [
            _spectra("The chance that a branch gets each frequency", pictures.masks, "Blues", top=1),
            _spectra("The mean change in the spectrum", pictures.differences, "magma", top=None),
        ]
        sections.append(Section("FFM's masks and spectra", "Low frequencies are in the middle.", blocks))
    return sections


def _spectra(title: str, maps: Images, colours: str, top: float | None) -> Plot:
    with plots.new_figure(height=2.6) as figure:
        for axes, (name, values) in zip(figure.subplots(1, len(maps), squeeze=False)[0], maps.items(), strict=True):
            # A few of the lowest frequencies would otherwise leave the rest black.
            drawn = axes.imshow(values, colours, vmin=0, vmax=top or np.quantile(values, 0.97), interpolation="nearest")
            axes.set(title=name, xticks=[], yticks=[])
            figure.colorbar(drawn, orientation="horizontal", shrink=0.8)
        return plots.plot(figure, title, caption=title)

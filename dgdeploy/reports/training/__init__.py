"""The page of a run: how training went, what DAC's layers learned, and what the model was shown."""

from collections.abc import Mapping, Sequence

from dgdeploy.reports.page import Headline, Page
from dgdeploy.reports.training.curves import Line, curve_section, style_section
from dgdeploy.reports.training.pictures import Pictures, picture_sections


def training_page(
    title: str,
    lines: Sequence[Line],
    best: Line,
    pictures: Pictures,
    *,
    ending: str,
    facts: Mapping[str, str],
    near_chance: bool = False,
) -> Page:
    """`lines` are those of the metrics log, and `best` is the one whose weights were kept."""
    last = lines[-1]
    headlines = [Headline("Source validation", f"{best.val_accuracy:.1%}", f"at step {best.step:,}, which was kept")]
    if best.augmented_val_accuracy is not None:
        headlines.append(Headline("Augmented validation", f"{best.augmented_val_accuracy:.1%}", "which chose it"))
    headlines += [Headline("Steps", f"{last.step:,}", ending), Headline("Time", _duration(last.seconds))]
    sections = [curve_section(lines, best), style_section(lines, best), *picture_sections(pictures)]
    verdict = f"The model labels {best.val_accuracy:.1%} of its validation images rightly."
    return Page(
        kind="Training",
        title=title,
        verdict=f"{verdict} That is little better than guessing." if near_chance else verdict,
        tone="bad" if near_chance else "neutral",
        findings=["That says little about a new domain. Run dgdeploy eval on labelled images from there."],
        headlines=headlines,
        sections=[section for section in sections if section],
        facts=facts,
    )


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"

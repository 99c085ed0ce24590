"""Generates the plots and statistics of docs/reproduction.md.

    python benchmarks/reproduction.py [PRESET ...]

runs each preset in the default home, reusing cached trainings, then prints its statistics and redraws its plot.
"""

import argparse
from functools import partial
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from headway import Client
from headway.reports.formatting import format_label

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs/images"
COLORS = ["#000000", "#56B4E9", "#0072B2", "#009E73", "#E69F00", "#D55E00", "#CC79A7", "#999999", "#882255"]
LINE_STYLES = ["-", ":", "--", "-."]
EARLY_UPDATE = 50
LEGEND_WIDTH_CHARS = 140


def load_winner_curves(sweep):
    """Return (entry, curves) for each table entry. `curves` maps a metric to a frame of updates by runs."""
    points, entries = sweep.curves(), []
    for entry in sweep.result().table:
        groups = points[points.run.isin(entry.run_ids)].groupby("metric")
        if curves := {metric: group.pivot(index="update", columns="run", values="value") for metric, group in groups}:
            entries.append((entry, curves))
    return entries


def draw_curves(axes, entries, metric):
    for index, (entry, curves) in enumerate(entries):
        curve, color = curves[metric], COLORS[index]
        axes.plot(
            curve.mean(axis=1),
            LINE_STYLES[index % len(LINE_STYLES)],
            color=color,
            label=format_label(entry.swept_values),
        )
        axes.fill_between(curve.index, curve.min(axis=1), curve.max(axis=1), color=color, alpha=0.15, linewidth=0)
    axes.set(xlabel="update", ylabel=metric, yscale="log")


def plot_deng_preset(sweep, figure):
    """Plot the metric and the test error of a Deng et al. preset, and print its statistics."""
    entries, metric = load_winner_curves(sweep), sweep.result().metric
    left_axes, right_axes = figure.subplots(1, 2)
    draw_curves(left_axes, entries, metric)
    left_axes.set_xscale("log")
    errors = [(entry, {"test error": 1 - curves["test_accuracy"]}) for entry, curves in entries]
    draw_curves(right_axes, errors, "test error")
    figure.legend(*left_axes.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    for entry, curves in entries:
        curve, accuracy = curves[metric], entry.metrics["test_accuracy"]
        last_quarter = curve[curve.index >= 0.75 * curve.index[-1]]
        print(
            f"{format_label(entry.swept_values)}: at {EARLY_UPDATE} updates {curve.loc[EARLY_UPDATE].mean():.3g}, "
            f"at the end {entry.mean:.3g} ± {(entry.ci95[1] - entry.ci95[0]) / 2:.1g}, "
            f"points that rise in the last quarter {(last_quarter.diff().dropna() > 0).mean().mean():.0%}, "
            f"test accuracy {accuracy.mean:.2%} ± {100 * (accuracy.ci95[1] - accuracy.mean):.2f}"
        )


def plot_sutskever_preset(sweep, figure, include_before_finish=False):
    """Plot the learning curves of a Sutskever et al. preset, and its final values next to the published values."""
    entries, metric = load_winner_curves(sweep), sweep.result().metric
    left_axes, right_axes = figure.subplots(1, 2)
    draw_curves(left_axes, entries, metric)
    comparisons = [
        (entry, published)
        for entry, _ in entries
        for published in entry.published
        if include_before_finish or published.metric == metric
    ]
    labels = [
        format_label(entry.configuration | {"mu_max": entry.mu_max})
        + ("" if published.metric == metric else ", before the drop")
        for entry, published in comparisons
    ]
    measured_values = [entry.metrics[published.metric].mean for entry, published in comparisons]
    right_axes.plot(measured_values, labels, "o", color=COLORS[2], label="ours")
    right_axes.plot([published.value for _, published in comparisons], labels, "x", color=COLORS[5], label="published")
    right_axes.set(xlabel=f"{metric} at the end", xscale="log")
    right_axes.invert_yaxis()
    right_axes.grid(axis="y", color="#e4e4e4")
    max_label_length = max(len(format_label(entry.swept_values)) for entry, _ in entries)
    figure.legend(loc="outside lower center", ncols=min(6, LEGEND_WIDTH_CHARS // max_label_length))
    print(sweep.table())


PLOT_FUNCTIONS = {
    "deng-logreg": plot_deng_preset,
    "deng-mlp-short": plot_deng_preset,
    "table1-curves-short": plot_sutskever_preset,
    "table1-curves-long": partial(plot_sutskever_preset, include_before_finish=True),
    "table1-curves-hf-short": plot_sutskever_preset,
    "table3-short": plot_sutskever_preset,
    "table5-short": plot_sutskever_preset,
    "table5-addition": plot_sutskever_preset,
}
GPU_PRESETS = ("table1-curves-long", "table5-addition")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "presets",
        nargs="*",
        default=[name for name in PLOT_FUNCTIONS if name not in GPU_PRESETS],
        metavar="PRESET",
        help=f"any of {', '.join(PLOT_FUNCTIONS)} (default: all except the GPU presets {' and '.join(GPU_PRESETS)})",
    )
    matplotlib.rcParams.update({"font.size": 9, "legend.frameon": False})
    with Client() as client:
        for name in parser.parse_args().presets:
            figure = Figure((11, 4.4), layout="constrained")
            figure.suptitle(name)
            PLOT_FUNCTIONS[name](client.run(name), figure)
            figure.savefig(IMAGE_DIRECTORY / f"{name}.png", dpi=90)

"""ZIP archive of a sweep's report, figures and tables."""

import io
import zipfile

from headway.exports import FILE_NAMES, FORMATS
from headway.reports.charts import Chart, ChartSet
from headway.reports.html import render_report
from headway.schemas import Status

_FIGURE_FORMATS = ("png", "pdf")


def build_report_archive(status: Status, charts: ChartSet) -> bytes:
    """Return a ZIP archive whose files are all rendered from `charts.result`. Each figure is drawn once."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:

        def archive_chart(chart: Chart) -> bytes:
            svg, *images = chart.render("svg", *_FIGURE_FORMATS)
            for image_format, image in zip(_FIGURE_FORMATS, images, strict=True):
                archive.writestr(f"figures/{chart.name}.{image_format}", image)
            return svg

        archive.writestr("report.html", render_report(status, charts, archive_chart))
        for format_name, file_name in FILE_NAMES.items():
            archive.writestr(file_name, FORMATS[format_name].write(charts.result))
    return buffer.getvalue()

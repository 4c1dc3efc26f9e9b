"""`report.html`: one page that needs no other file, no script and no network."""

import jinja2

from edge import units
from edge.report import plots, rows


def render(report: rows.Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edge.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.get_template("report.html.jinja")
    return template.render(report=report, rows=rows, units=units, curve=plots.trade_off(report))

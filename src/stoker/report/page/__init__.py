"""A result as one web page that needs no network."""

import json
from html import escape
from importlib.resources import files

from stoker.report.blocks import Findings, Headline, blocks_of
from stoker.report.page import markup
from stoker.report.page.charts import Chart
from stoker.report.page.figures import figures_of
from stoker.report.saved import Fields

POLICY = (
    "default-src 'none'; img-src data: blob:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
)


def whole(data: Fields, with_charts: bool = True) -> str:
    blocks = blocks_of(data["kind"], data)
    # The verdict and the fixes come first.
    blocks.sort(key=lambda block: not isinstance(block, Headline | Findings))
    figures = [f for f in figures_of(data["kind"], data) if with_charts or not isinstance(f, Chart)]
    charts = [{"data": f.traces, "layout": f.layout} for f in figures if isinstance(f, Chart)]
    body = "".join(
        markup.of_block(part, data.get("thumbnails") or {}) for part in [*blocks, *figures]
    )
    own = files(__name__)
    if charts:
        library = (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
        specs = json.dumps(charts, separators=(",", ":")).replace("<", "\\u003c")
        body += f"<script>{library}</script><script>const charts = {specs};\n"
        body += f"{(own / 'draw.js').read_text('utf-8')}</script>"
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        f"<title>stoker {escape(data['kind'])}</title>"
        f"<style>{(own / 'style.css').read_text('utf-8')}</style></head>"
        f'<body><main><p class="brand">stoker {escape(data["kind"])}</p>{body}</main></body></html>'
    )


def framed(data: Fields) -> str:
    """For a notebook. It has no charts, whose library would add 5 MB to each cell."""
    style = "width:100%;height:32em;border:0;resize:vertical"
    page = escape(whole(data, with_charts=False))
    return f'<iframe sandbox style="{style}" srcdoc="{page}"></iframe>'

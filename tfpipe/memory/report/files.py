"""From a recording's file to its picture and page."""

import base64
from collections.abc import Iterable
from dataclasses import replace
from html import escape
from pathlib import Path

from tfpipe._common.files import PathLike, as_path, local_path
from tfpipe._common.output_folder import OutputFolder
from tfpipe.memory.judge.verdict import judge
from tfpipe.memory.measure.recording import FILE_NAME, load_recording
from tfpipe.memory.report.report import EPOCH_COLUMNS, Report

_CODE = {"stage", "made at", "held by"}
_STYLE = """
:root { color-scheme: light dark; --line: #8884; }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.4rem; border-left: .4rem solid; padding-left: .8rem; overflow-wrap: anywhere; }
h2 { font-size: 1.1rem; }
.leak { border-color: #cf1124; } .steady { border-color: #3f9142; } .inconclusive { border-color: #de911d; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .4rem 1.2rem; }
dt { font-weight: 600; } dd { margin: 0; overflow-wrap: anywhere; }
img { width: 100%; border: 1px solid var(--line); border-radius: .3rem; box-sizing: border-box; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; white-space: nowrap; }
th, td { text-align: right; padding: .25rem .6rem; border-bottom: 1px solid var(--line); }
th:last-child, td:last-child { text-align: left; }
"""


def recording_in(out: PathLike) -> Path:
    """Where to record. It says now, and not after the run, if the report could not be written beside it."""
    path = local_path(out) / FILE_NAME
    _report_names(path, OutputFolder(out))
    return path


def write_report(recording: PathLike, out: PathLike | None = None) -> Report:
    """Judges a recording (the file, or its folder) and writes NAME.png and NAME.html beside it, or in `out`."""
    # Matplotlib is loaded only now, so that it is in no recording.
    from tfpipe.memory.report.plot import draw, to_png

    path = as_path(recording)
    path = path / FILE_NAME if path.is_dir() else path
    loaded = load_recording(path)
    report = judge(loaded)
    png = to_png(draw(loaded, report))
    folder = OutputFolder(out or path.parent)
    picture, page = _report_names(path, folder)
    folder.write(picture, png)
    folder.write(page, _render_page(report, png).encode(errors="replace"))
    return replace(report, picture=folder.path / picture, page=folder.path / page)


def _report_names(recording: Path, folder: OutputFolder) -> tuple[str, str]:
    picture, page = f"{recording.stem}.png", f"{recording.stem}.html"
    if _are_a_report(folder.path / picture, folder.path / page) and not folder.has_written(page):
        folder.adopt(picture)
        folder.adopt(page)
    folder.check(picture)
    folder.check(page)
    return picture, page


def _are_a_report(picture: Path, page: Path) -> bool:
    """For a folder without a ledger: a report's page holds a copy of its picture."""
    return picture.is_file() and page.is_file() and _picture(picture.read_bytes()) in page.read_text(errors="replace")


def _render_page(report: Report, png: bytes) -> str:
    """One HTML page with no script and nothing to fetch."""
    facts = "\n".join(
        _element("dt", label) + f"<dd>{_element('code', text) if label in _CODE else escape(text)}</dd>"
        for label, text in report.facts()
    )
    rows = "\n".join([_row("th", EPOCH_COLUMNS), *(_row("td", row.cells()) for row in report.epochs)])
    epochs = f'<h2>By epoch</h2>\n<div class="scroll"><table>\n{rows}\n</table></div>' if report.epochs else ""
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
{_element("title", report.headline)}
<style>{_STYLE}</style>
<h1 class="{report.verdict}">{escape(report.headline)}</h1>
<dl>
{facts}
</dl>
{_picture(png)}
{epochs}
</html>
"""


def _picture(png: bytes) -> str:
    address = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img alt="Memory, threads and open files over the run" src="{address}">'


def _row(tag: str, cells: Iterable[str]) -> str:
    return f"<tr>{''.join(_element(tag, cell) for cell in cells)}</tr>"


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"

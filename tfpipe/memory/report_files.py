"""From a recording's file to its picture and page."""

from dataclasses import replace
from pathlib import Path

from tfpipe.files import PathLike, local_path
from tfpipe.memory.judge import judge
from tfpipe.memory.page import render_page, shows
from tfpipe.memory.recording import FILE_NAME, load_recording
from tfpipe.memory.report import Report
from tfpipe.output_folder import OutputFolder


def recording_in(out: PathLike) -> Path:
    """Where to record. It says now, and not after the run, if the report could not be written beside it."""
    path = local_path(out) / FILE_NAME
    _report_names(path, OutputFolder(out))
    return path


def write_report(recording: PathLike, out: PathLike | None = None) -> Report:
    """Judges a recording (the file, or its folder) and writes NAME.png and NAME.html beside it, or in `out`."""
    # Matplotlib is loaded only now, so that it is in no recording.
    from tfpipe.memory.picture import draw

    path = Path(recording) / FILE_NAME if Path(recording).is_dir() else Path(recording)
    loaded = load_recording(path)
    report = judge(loaded)
    png = draw(loaded, report.headline)
    folder = OutputFolder(out or path.parent)
    picture, page = _report_names(path, folder)
    folder.write(picture, png)
    folder.write(page, render_page(report, png).encode(errors="replace"))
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
    return picture.is_file() and page.is_file() and shows(page.read_text(errors="replace"), picture.read_bytes())

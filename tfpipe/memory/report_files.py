"""From a recording's file to its picture and page."""

from dataclasses import replace
from pathlib import Path

from tfpipe.files import PathLike, write_whole
from tfpipe.memory.judge import judge
from tfpipe.memory.page import render_page
from tfpipe.memory.recording import FILE_NAME, load_recording
from tfpipe.memory.report import Report


def write_report(recording: PathLike, out: PathLike | None = None) -> Report:
    """Judges a recording (the file, or its folder) and writes NAME.png and NAME.html beside it, or in `out`."""
    # Matplotlib is loaded only now, so that it is in no recording.
    from tfpipe.memory.picture import draw

    path = Path(recording) / FILE_NAME if Path(recording).is_dir() else Path(recording)
    loaded = load_recording(path)
    report = judge(loaded)
    png = draw(loaded, report.headline)
    picture, page = (Path(out or path.parent) / f"{path.stem}{suffix}" for suffix in (".png", ".html"))
    for target, content in ((picture, png), (page, render_page(report, png).encode(errors="replace"))):
        write_whole(target, content)
    return replace(report, picture=picture, page=page)

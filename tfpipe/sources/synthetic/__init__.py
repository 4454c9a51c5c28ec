"""Generated pictures of text with exact quads: street signs, pages, receipts and web graphics."""

from tfpipe.sources.synthetic.scenes import Scenes

__all__ = ["Scenes"]

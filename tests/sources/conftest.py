import PIL.Image
import pytest


@pytest.fixture
def files(tmp_path):
    """Writes {name: content} under a new folder and returns it. A (width, height) makes a blank image."""
    root = tmp_path / "set"

    def write(contents):
        for name, content in contents.items():
            path = root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, tuple):
                PIL.Image.new("RGB", content, "white").save(path)
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        return root

    return write

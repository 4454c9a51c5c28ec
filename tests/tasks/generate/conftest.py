import numpy as np
import PIL.Image
import pytest


@pytest.fixture
def make_photos():
    def make(folder, count=10):
        """Noisy 160x96 photos, each with a white word and an illegible one."""
        folder.mkdir(parents=True)
        for number in range(1, count + 1):
            pixels = np.random.default_rng([number, *folder.name.encode()]).integers(60, size=(96, 160, 3))
            pixels[30:60, 20 : 100 + number] = 255
            PIL.Image.fromarray(pixels.astype(np.uint8)).save(folder / f"img_{number}.jpg")
            right = 100 + number
            labels = f"20,30,{right},30,{right},60,20,60,word{number}\n120,70,150,70,150,90,120,90,###\n"
            (folder / f"gt_img_{number}.txt").write_text(labels)
        return folder

    return make


@pytest.fixture
def photos(tmp_path, make_photos):
    return make_photos(tmp_path / "photos")


@pytest.fixture
def contents():
    def read(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    return read

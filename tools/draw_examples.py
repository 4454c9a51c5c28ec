"""Draws the labelled pictures in `data/examples`: `python -m tools.draw_examples data/examples`."""

import argparse
from pathlib import Path
from random import Random

import cv2
import numpy as np

from tfpipe.sources.images import encode_image
from tfpipe.sources.synthetic import camera
from tfpipe.sources.synthetic.backgrounds import background
from tfpipe.sources.synthetic.colours import Colour, grey
from tfpipe.sources.synthetic.fonts import bundled_fonts, load_font
from tfpipe.sources.synthetic.lettering import Face
from tfpipe.sources.synthetic.picture import Picture, box_corners, label, warp
from tfpipe.sources.synthetic.surface import CENTRE, LEFT, RIGHT, Box, Ink, Surface

SIZE = 512
WHITE, BLACK, PAPER = grey(255), grey(25), (246, 243, 234, 255)
BLUE, GREEN, RED = (24, 70, 150, 255), (20, 105, 65, 255), (170, 35, 35, 255)
SANS, BOLD, SERIF, TYPED = "DejaVuSans.ttf", "DejaVuSans-Bold.ttf", "DejaVuSerif.ttf", "DejaVuSansMono.ttf"


def face(font_file: str, cap_px: float) -> Face:
    path = next(path for path in bundled_fonts() if path.name == font_file)
    return Face(load_font(path), cap_px, word_spacing=0.1)


def blank(width: int, height: int, colour: Colour) -> Surface:
    return Surface(np.full((height, width, 3), colour[:3], np.uint8))


def photograph(rng: Random, surfaces: dict[Box, Surface], skew_px: float) -> Picture:
    """Each surface lies in its box on a generated background, with its corners up to `skew_px` out of place."""
    image = background(rng, (), SIZE, SIZE)
    for box, surface in surfaces.items():
        height, width = surface.pixels.shape[:2]
        skew = np.reshape([rng.uniform(-skew_px, skew_px) for _ in range(8)], (4, 2))
        seen = (box_corners(np.array(box)) + skew).astype(np.float32)
        surface.to_scene = cv2.getPerspectiveTransform(box_corners(np.array((0, 0, width, height))), seen)
        warp(surface.pixels, surface.to_scene, 0, 0, image)
    camera.light_unevenly(rng, image, darkest=0.8)
    blur_px = camera.blur(rng, image, most_px=0.6)
    return Picture(image, list(surfaces.values()), blur_px, jpeg_quality=80, margin=0.15)


def signs(rng: Random, *texts: tuple[str, str]) -> Picture:
    """Three plates, each with a large line and a small one."""
    plates = {}
    for row, ((large, small), colour) in enumerate(zip(texts, rng.sample((BLUE, GREEN, RED), 3), strict=True)):
        large_face, small_face = face(BOLD, rng.uniform(22, 32)), face(SANS, rng.uniform(13, 17))
        width = round(max(large_face.width(large), small_face.width(small))) + 50
        plate = blank(width, 110, colour)
        plate.write(large, large_face, Ink(WHITE), (0, width), 52, CENTRE)
        plate.write(small, small_face, Ink(WHITE), (0, width), 88, CENTRE)
        left, top = rng.randint(20, SIZE - 20 - width), 35 + 165 * row
        plates[left, top, left + width, top + 110] = plate
    return photograph(rng, plates, skew_px=14)


def page(rng: Random, title: str, *paragraphs: str) -> Picture:
    paper, body, baseline = blank(460, 480, PAPER), face(SERIF, 12), 110
    paper.write(title, face(BOLD, 19), Ink(BLACK), (30, 430), 60, LEFT)
    for rest in paragraphs:
        while rest:
            line = body.fitting(rest, 400)
            paper.write(line, body, Ink(BLACK), (30, 430), baseline, LEFT)
            rest, baseline = rest.removeprefix(line).strip(), baseline + 27
        baseline += 16
    return photograph(rng, {(26, 16, 486, 496): paper}, skew_px=12)


def form(rng: Random, title: str, fields: dict[str, str]) -> Picture:
    paper = blank(460, 480, WHITE)
    paper.write(title, face(BOLD, 17), Ink(BLACK), (0, 460), 55, CENTRE)
    for row, (name, value) in enumerate(fields.items()):
        baseline = 125 + 60 * row
        paper.write(name, face(SANS, 11), Ink(BLACK), (30, 165), baseline, LEFT)
        paper.write(value, face(TYPED, 14), Ink(BLUE), (180, 430), baseline, LEFT)
        paper.fill((170, baseline + 9, 430, baseline + 10), BLACK)
    return photograph(rng, {(26, 16, 486, 496): paper}, skew_px=6)


def screenshot(rng: Random, title: str, rows: dict[str, str], button: str) -> Picture:
    accent = rng.choice((BLUE, GREEN, RED))
    screen = blank(SIZE, SIZE, grey(248))
    screen.fill((0, 0, SIZE, 72), accent)
    screen.write(title, face(BOLD, 20), Ink(WHITE), (28, 484), 46, LEFT)
    for row, (name, value) in enumerate(rows.items()):
        baseline = 122 + 62 * row
        screen.write(name, face(SANS, 14), Ink(BLACK), (28, 330), baseline, LEFT)
        screen.write(value, face(SANS, 12), Ink(grey(95)), (330, 484), baseline, RIGHT)
        screen.fill((28, baseline + 24, 484, baseline + 25), grey(215))
    screen.fill((136, 430, 376, 482), accent, radius=12)
    screen.write(button, face(BOLD, 14), Ink(WHITE), (136, 376), 463, CENTRE)
    return Picture(screen.pixels, [screen], blur_px=0, jpeg_quality=90, margin=0.15)


def pictures(rng: Random) -> dict[str, Picture]:
    return {
        "train/market": signs(
            rng,
            ("FRESH BREAD", "Baked every morning"),
            ("Fish Market", "Open until noon"),
            ("NO PARKING", "Deliveries only"),
        ),
        "train/park": signs(
            rng,
            ("Rose Garden", "Please keep to the path"),
            ("BOAT HIRE", "Ask at the kiosk"),
            ("Deep Water", "No swimming"),
        ),
        "train/recipe": page(
            rng,
            "Tomato Soup",
            "Chop two onions and cook them gently in olive oil until they are soft.",
            "Add six ripe tomatoes, a pinch of salt and enough water to cover them. Simmer for twenty minutes.",
            "Blend until smooth, and serve hot with bread.",
        ),
        "train/notice": page(
            rng,
            "Notice to Residents",
            "The water will be turned off on Tuesday between nine and eleven while a pipe is replaced.",
            "Please fill a kettle beforehand, and leave the cellar door unlocked.",
            "We are sorry for the trouble.",
        ),
        "train/order": form(
            rng,
            "ORDER FORM",
            {"Item": "Desk lamp", "Colour": "Dark green", "Quantity": "12", "Price each": "24.50", "Total": "294.00"},
        ),
        "train/repair": form(
            rng,
            "REPAIR REQUEST",
            {"Building": "North wing", "Room": "214", "Fault": "Leaking tap", "Reported": "3 March", "Urgent": "Yes"},
        ),
        "train/settings": screenshot(
            rng,
            "Settings",
            {"Language": "English", "Text size": "Large", "Dark theme": "Off", "Backups": "Every night"},
            "Save changes",
        ),
        "train/weather": screenshot(
            rng,
            "Weather this week",
            {"Monday": "Sunny", "Tuesday": "Light rain", "Wednesday": "Cloudy", "Thursday": "Strong wind"},
            "Next week",
        ),
        "val/parcel": form(
            rng,
            "CUSTOMS DECLARATION",
            {"Contents": "Used books", "Weight": "2.4 kg", "Value": "35.00", "Purpose": "Gift", "Sent by": "Air mail"},
        ),
        "val/basket": screenshot(
            rng,
            "Your basket",
            {"Green tea": "3.20", "Brown rice": "2.75", "Six eggs": "2.10", "Total to pay": "8.05"},
            "Check out",
        ),
        "test/station": signs(
            rng,
            ("Platform 4", "Trains to the airport"),
            ("TICKETS", "Cash and cards accepted"),
            ("Way Out", "Buses and taxis"),
        ),
        "test/library": page(
            rng,
            "Welcome to the Library",
            "You may borrow up to eight books at a time, and keep them for three weeks.",
            "The reading room on the first floor is open every day except Sunday. Please leave food and drink outside.",
            "Ask at the desk if you need help.",
        ),
    }


def save(picture: Picture, stem: Path) -> None:
    """As a JPEG, with its words in the ICDAR 2015 format."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".jpg").write_bytes(encode_image(picture.image, ".jpg", picture.jpeg_quality))
    lines = []
    for quad, is_illegible, text in zip(*label(picture, "word"), strict=True):
        corners = ",".join(f"{value:.0f}" for value in quad.ravel())
        lines.append(f"{corners},{'###' if is_illegible else text}\n")
    stem.with_suffix(".txt").write_text("".join(lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    for name, picture in pictures(Random(0)).items():
        save(picture, out / name)

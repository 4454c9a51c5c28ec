"""What is refused before it can use up time or memory. Each limit lies well above real data."""

MAX_PIXELS = 128_000_000
"""In one image; a 108-megapixel phone photo fits."""

MAX_BOXES = 50_000
"""In one image; a broadsheet page has some 10,000 words."""

MAX_COORDINATE_PX = 1_000_000
MAX_NUMBERS_A_LINE = 20_000

MAX_IMAGE_LABEL_BYTES = 32 * 2**20
"""A text or XML file that labels one image."""

MAX_LABEL_BYTES = 512 * 2**20
"""A file that labels a whole data set, or that embeds its image."""

MAX_PDF_PAGES = 2_000
MAX_PDF_CHARACTERS = 250_000
"""On one page."""

MAX_PDF_PAGE_PIXELS = 16_000_000
"""A larger page, from A1 on, is drawn at a lower resolution."""

MAX_EMBEDDED_BYTES = 2 * 2**30
"""All the images of a source that have no file of their own, and so are held in memory."""

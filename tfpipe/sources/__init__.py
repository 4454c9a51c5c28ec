"""Where labelled images come from: label files of many formats, and synthetic scenes."""

"""The verdict as data, text, a plot and a page."""

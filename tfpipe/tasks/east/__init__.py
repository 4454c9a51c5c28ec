"""Text detection with EAST."""

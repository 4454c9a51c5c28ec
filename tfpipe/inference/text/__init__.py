"""From word boxes to text: lines, their order, crops, and reading them."""

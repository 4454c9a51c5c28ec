"""One thin file a command: it parses, calls one library function and prints."""

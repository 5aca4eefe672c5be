"""What a build found, as a page and as short text."""

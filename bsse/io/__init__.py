"""Files in and out: listing them, reading each format as Arrow, and writing results."""

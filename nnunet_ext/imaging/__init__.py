"""Images and masks on disk: one reader, one writer, and one way to find and pair files."""

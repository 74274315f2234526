"""Model files and folders: the container, and one reader for each model format."""

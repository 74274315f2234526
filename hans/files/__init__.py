"""Model files and folders. The modules here are the public calls; the folders hold what those are made of."""

"""Image files, preprocessing and domain folders. No torch."""

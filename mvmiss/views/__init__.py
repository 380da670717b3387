"""Multi-view images: read, retrieve, classify, fuse."""

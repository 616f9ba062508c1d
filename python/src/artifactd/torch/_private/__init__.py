"""Reading and rebuilding PyTorch's own objects, through its private API."""

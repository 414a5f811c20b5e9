"""Device code. A scheduler warp publishes work through a queue, and one mainloop for each architecture runs it."""

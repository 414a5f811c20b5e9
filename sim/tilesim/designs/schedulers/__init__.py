"""The built-in schedulers. Each file stands alone and uses only the public API, so that a copy of it runs."""

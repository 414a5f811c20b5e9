"""Triton's IR as a front end: it is read, and translated into programs that yield ops."""

"""Picking a kernel for a problem that leaves its tile open."""

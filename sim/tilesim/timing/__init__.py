"""The timing driver: runs the machine on SimPy, in SM cycles."""

"""The fast engine: C that runs the frequent ops, and the Python that joins it to the machine."""

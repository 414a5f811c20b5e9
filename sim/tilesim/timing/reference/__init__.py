"""The reference engine, on SimPy. The core does what these files do, to the last bit."""

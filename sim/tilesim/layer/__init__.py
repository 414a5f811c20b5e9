"""The GEMMs of a model's layer, and the best kernel for each."""

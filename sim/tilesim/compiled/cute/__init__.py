"""Works out the launches of a CuTe DSL function from the text that the DSL dumps of its host code."""

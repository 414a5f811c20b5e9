"""The public functions: they resolve names and join the parts. `tilesim` exports them."""

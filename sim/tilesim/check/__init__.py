"""`tilesim.check`: the search for hangs, races and lost work, with its replay files, tables and plot."""

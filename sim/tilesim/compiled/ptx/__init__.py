"""The PTX front end: one role for each warp. Integers and control run, and arithmetic on data only takes time."""

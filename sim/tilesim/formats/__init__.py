"""Tables and scenario files, in and out."""

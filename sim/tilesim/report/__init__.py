"""Results for people: terminal tables, plots and traces."""

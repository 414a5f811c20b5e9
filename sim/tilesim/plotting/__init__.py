"""What several features share to draw figures and to write to the terminal."""

"""The hardware campaign. The supervisor's side imports neither torch nor Triton: only its workers touch the GPU."""

"""What lets one source run on a CPU core or a GPU warp; random streams; the compile cache."""

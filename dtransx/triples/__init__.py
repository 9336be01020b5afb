"""From the files that people have to a stored graph of integer ids."""

"""The command line, the stages in order, and the loop over rounds."""

"""Starting from another run or from a table: how rows map to it, and values for new entities."""

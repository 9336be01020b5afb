"""The hybrid-parallel configurator: split the triples by power, and choose the layout."""

"""The decentralized trainer: the tournament, over the nodes of a group and over threads."""

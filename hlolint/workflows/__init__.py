"""Jobs around a lint: running a command, comparing dumps, bundling a ticket."""

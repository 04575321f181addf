"""Models: a file for each wire protocol, the local engine and the scripted model."""

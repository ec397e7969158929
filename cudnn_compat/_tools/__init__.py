"""The command line and the porting tools."""

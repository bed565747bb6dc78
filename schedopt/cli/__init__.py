"""The command line: each command has a file, and uses only the public interface."""

"""Lets the moves compete, and checks the winner."""

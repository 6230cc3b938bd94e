"""Runlane alone, through each way in and out, at large sizes and under long load."""

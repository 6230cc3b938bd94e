"""Sends turns through workers that are killed, paused and restarted, then checks the six promises."""

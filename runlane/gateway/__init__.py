"""The HTTP gateway and its console: a thin layer over `AsyncClient`."""

"""The Python clients. `AsyncClient` holds the logic, and `Client` waits for it."""

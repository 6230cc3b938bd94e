"""Examples. `make demo` runs `demo`, which serves `shop`."""

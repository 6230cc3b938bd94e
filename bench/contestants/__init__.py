"""The contestants. `lineup` drives them from outside; each `*_app` module runs inside a worker."""

"""`python -m bench.wide [NAME...]`. With no name it runs all but the soak, which takes 20 minutes."""

import sys

import uvloop

from bench.processes import prepare_driver
from bench.wide import load, sizes, ways

USUAL = [ways.ways_in, ways.ways_out, ways.commands, sizes.sizes]
USUAL += [load.beside_a_batch, load.redis_cost, load.workers, load.recovery]
KNOWN = {each.__name__: each for each in (*USUAL, load.soak)}

if unknown := [name for name in sys.argv[1:] if name not in KNOWN]:
    sys.exit(f"no {unknown[0]!r}; choose from {', '.join(KNOWN)}")
prepare_driver()
for benchmark in [KNOWN[name] for name in sys.argv[1:]] or USUAL:
    print(benchmark.__name__)
    uvloop.run(benchmark())

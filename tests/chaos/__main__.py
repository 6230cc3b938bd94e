import argparse
import sys

from tests.chaos.checker import PROMISES, violations
from tests.chaos.planted import FAULTS
from tests.chaos.storm import run_storm

parser = argparse.ArgumentParser(prog="python -m tests.chaos")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--conversations", type=int, default=500)
parser.add_argument("--turns", type=int, default=20)
parser.add_argument("--seconds", type=float, default=90, help="how long the sending is spread over")
parser.add_argument("--planted", choices=FAULTS, help="break the workers, to see the checker notice")
evidence = run_storm(**vars(parser.parse_args()))

turns, resets = len(evidence.turns), evidence.count("reset")
faults = ", ".join(f"{count} {name}" for name, count in sorted(evidence.faults.items()))
print(f"{turns:,} turns; faults: {faults}")
print(f"{evidence.count('started') - turns:,} attempts were resumed, and {resets:,} streams reset")
found = violations(evidence)
for number, promise in enumerate(PROMISES, 1):
    broken = found.get(number, [])
    print(
        f"{number}. {promise.__name__.replace('_', ' ')}: {f'{len(broken)} VIOLATIONS' if broken else 'kept'}"
    )
    print(*(f"     {each}\n" for each in broken[:3]), sep="", end="")
sys.exit(bool(found))

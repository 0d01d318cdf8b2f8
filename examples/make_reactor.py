"""Write reactor.csv: steady states of a stirred tank that runs A -> B -> C.

Usage: python make_reactor.py [PATH]
"""

import math
import random
import sys


def simulate_reactor(
    temperature: float, residence: float, feed: float
) -> tuple[float, float, float]:
    """Return the concentrations of A, B and C in mol/L; the first step is second order in A."""
    inverse_temperature_offset = 1 / temperature - 1 / 350
    first = 1.6 * math.exp(-5500 * inverse_temperature_offset) * residence
    second = 0.25 * math.exp(-8500 * inverse_temperature_offset) * residence
    a = (math.sqrt(1 + 4 * first * feed) - 1) / (2 * first)
    b = (feed - a) / (1 + second)
    return a, b, second * b


def main(path: str = "reactor.csv") -> None:
    draw = random.Random(1).uniform
    lines = ["temperature,residence,feed,A,B,C"]
    for _ in range(600):
        x = round(draw(310, 390), 2), round(draw(0.2, 6), 3), round(draw(0.5, 3), 3)
        lines.append(",".join(f"{value:.6g}" for value in (*x, *simulate_reactor(*x))))
    with open(path, "w") as table:
        table.write("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])

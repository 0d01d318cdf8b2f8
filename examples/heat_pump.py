"""Write heat_pump.csv: random runs of a heat pump that lifts heat from 0 °C to water at 60 °C.

Usage: python heat_pump.py [PATH]
"""

import csv
import math
import random
import sys

# Critical temperature (K), critical pressure (kPa), normal boiling point (K), ratio of heat
# capacities, and a price factor for pressure rating and safety equipment.
FLUIDS = {
    "R134a": (374.2, 4059.0, 247.1, 1.12, 1.0),
    "R290": (369.9, 4251.0, 231.0, 1.13, 1.1),
    "R32": (351.3, 5782.0, 221.5, 1.25, 1.15),
    "R717": (405.4, 11333.0, 239.8, 1.31, 1.45),
}
INPUTS = {
    "fluid": list(FLUIDS),
    "stages": range(1, 4),
    "displacement": (8.0, 30.0),  # m³/h
    "evaporator": (2.0, 10.0),  # m²
    "condenser": (2.0, 10.0),  # m²
}
OUTPUTS = ["heat", "power", "cost"]  # kW, kW, and thousands of euros


def simulate_heat_pump(
    fluid: str, stages: int, displacement: float, evaporator: float, condenser: float
) -> dict[str, float] | None:
    """Return the outputs, or None if the compressor overheats or the fluid cannot condense."""
    critical, critical_pressure, boiling, gamma, price = FLUIDS[fluid]
    slope = math.log(critical_pressure / 101.3) / (1 / boiling - 1 / critical)
    heat = power = 0.0
    for _ in range(200):  # A damped fixed-point iteration on the two heat balances.
        cold = 273.15 - (heat - power) / (0.25 * evaporator)
        hot = 333.15 + heat / (0.4 * condenser)
        suction = critical_pressure * math.exp(slope * (1 / critical - 1 / cold))
        stage_ratio = math.exp(slope * (1 / cold - 1 / hot) / stages)
        flow = displacement / 3600 * (1.02 - 0.03 * stage_ratio)
        rise = (stage_ratio ** (1 - 1 / gamma) - 1) / (0.8 - 0.02 * stage_ratio)
        throttling_loss = 0.5 * (hot - cold) / (critical - cold) / math.sqrt(stages)
        cooling = flow * suction * slope / cold * (1 - throttling_loss)
        power = stages * flow * suction * rise / (1 - 1 / gamma) * (1 + 0.04 * stages)
        heat += 0.2 * (cooling + power - heat)
    if cold * (1 + rise) > 415 or hot > critical - 8:
        return None
    cost = price * (0.9 * stages + 0.35 * displacement**0.7) + 0.22 * (evaporator + condenser)
    return {"heat": heat, "power": power, "cost": cost}


def main(path: str = "heat_pump.csv") -> None:
    generator = random.Random(1)
    with open(path, "w", newline="") as table:
        writer = csv.DictWriter(table, [*INPUTS, *OUTPUTS], lineterminator="\n")
        writer.writeheader()
        for _ in range(400):
            run = {
                name: round(generator.uniform(*values), 2)
                if isinstance(values, tuple)
                else generator.choice(values)
                for name, values in INPUTS.items()
            }
            outputs = simulate_heat_pump(**run) or {}
            writer.writerow(run | {name: f"{value:.5g}" for name, value in outputs.items()})


if __name__ == "__main__":
    main(*sys.argv[1:])

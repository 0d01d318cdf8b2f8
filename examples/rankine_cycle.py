"""Design an organic Rankine cycle on hot water at 150 °C, with fluid properties from CoolProp.

Usage: python rankine_cycle.py [RUNS.csv]. It needs `pip install CoolProp`.
"""

import sys

from CoolProp.CoolProp import PropsSI

import difftree as dt

SOURCE_TEMPERATURE = 423.15  # K
SOURCE_CAPACITY = 42.0  # kW/K: 10 kg/s of water
CONDENSING_TEMPERATURE = 308.15  # K
INPUTS = {
    "fluid": ["R245fa", "Isobutane", "n-Pentane", "R1233zd(E)"],
    "evaporation": (340.0, 415.0),  # K; above 407.8 K, isobutane is supercritical and the run fails
    "superheat": (1.0, 30.0),  # K
    "flow": (3.0, 20.0),  # kg/s
}
CONSTRAINTS = ["evaporation + superheat <= 413", "pinch >= 8", "pressure <= 20"]


def simulate_cycle(fluid: str, evaporation: float, superheat: float, flow: float) -> dict:
    """Net power (kW), the evaporator's least temperature difference (K) and its pressure (bar)."""
    low = PropsSI("P", "T", CONDENSING_TEMPERATURE, "Q", 0, fluid)
    high = PropsSI("P", "T", evaporation, "Q", 0, fluid)
    condensate, density = PropsSI(["H", "D"], "P", low, "Q", 0, fluid)
    pumped = condensate + (high - low) / density / 0.7
    saturated = PropsSI("H", "P", high, "Q", 0, fluid)
    vapour, entropy = PropsSI(["H", "S"], "P", high, "T", evaporation + superheat, fluid)
    turbine_work = 0.8 * (vapour - PropsSI("H", "P", low, "S", entropy, fluid))

    def compute_source_temperature(enthalpy: float) -> float:
        return SOURCE_TEMPERATURE - flow * (vapour - enthalpy) / 1000 / SOURCE_CAPACITY

    return {
        "power": flow * (turbine_work - (pumped - condensate)) / 1000,
        "pinch": min(
            compute_source_temperature(saturated) - evaporation,
            compute_source_temperature(pumped) - CONDENSING_TEMPERATURE,
        ),
        "pressure": high / 1e5,
    }


if __name__ == "__main__":
    best = dt.optimize_simulator(
        simulate_cycle,
        INPUTS,
        maximize="power",
        constraints=CONSTRAINTS,
        max_runs=50,
        runs_path=sys.argv[1] if len(sys.argv) > 1 else None,
    )
    print(best)

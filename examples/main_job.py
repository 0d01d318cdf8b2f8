"""From a table of simulator runs to an optimum, checked against the simulator."""

from pathlib import Path

import pandas as pd
from make_reactor import simulate_reactor

import difftree

runs = pd.read_csv(Path(__file__).with_name("reactor.csv"))
model = difftree.fit_surrogate(
    runs[["temperature", "residence", "feed"]], runs[["A", "B", "C"]], random_state=0
)
best = difftree.optimize(model, maximize="B", constraints=["C <= 0.3"])

print("best inputs:", dict(zip(model.input_names_, best.x.round(3).tolist(), strict=True)))
print(f"predicted B = {best.objective:.4f}")
print(f"simulated B = {simulate_reactor(*best.x)[1]:.4f}")

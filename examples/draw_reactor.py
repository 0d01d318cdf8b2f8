"""Draw the README's figure. Usage: python draw_reactor.py PICTURE.png"""

import sys
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import difftree

runs = pd.read_csv(Path(__file__).with_name("reactor.csv"))
X, y = runs[["temperature", "residence", "feed"]], runs[["A", "B", "C"]]
model = difftree.fit_surrogate(X, y, random_state=0)
best = difftree.optimize(model, maximize="B", constraints=["C <= 0.3"])

figure = Figure(figsize=(9, 3.2), layout="constrained")
left, right = figure.subplots(1, 2, width_ratios=[3, 2])
inputs = ["temperature", "residence"]
difftree.plot.partition(model, inputs, "B", bounds={"feed": best["feed"]}, ax=left)
left.plot(
    *best.x[:2], "*", color="red", markersize=15, clip_on=False, label="maximum B with C <= 0.3"
)
left.legend(loc="upper right")
difftree.plot.parity(model, X, y, "B", ax=right)
figure.savefig(sys.argv[1], dpi=90)

"""Runs and extends a sweep with the Python client: on the server at HEADWAY_URL if set, otherwise locally."""

import numpy as np

from headway import Client

with Client() as client:
    spec = {"benchmark": {"name": "quadratic", "noise": 0.1}, "epsilon": np.logspace(-3, -1, 3), "seeds": 3}
    print(client.plan(spec).runs, "runs")
    sweep = client.run(spec)
    sweep.extend({"epsilon": [0.3]}).wait()
    print(sweep.table())
    print(sweep.frame().nsmallest(3, "mean")[["optimizer", "mu_max", "epsilon", "mean"]])
    print("Report:", sweep.report())

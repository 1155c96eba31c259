import json
from pathlib import Path

import numpy as np
import pytest

from hdphmm.urns import HierarchicalHoppeRUP

EXACT = json.loads((Path(__file__).parents[1] / "exact.json").read_text())


@pytest.mark.parametrize("case", EXACT["prior"])
def test_log_prob_matches_the_exact_values(case):
    process = HierarchicalHoppeRUP(alpha=case["alpha"], gamma=case["gamma"], kappa=case["kappa"])
    assert np.exp(process.log_prob(case["path"])) == pytest.approx(case["probability"], rel=1e-10)

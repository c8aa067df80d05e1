"""The theory of Part I, in nats. Importing this loads no PyTorch.

The names in `__all__` are stable. The others serve the chapters, and may change.
"""

from fedlib.theory.bounds import (
    budget_for_gap,
    certified_risk,
    held_out_bound,
    inverse_dual,
    privacy_information,
    sub_gaussian_bound,
)
from fedlib.theory.bounds import communication_bound as communication_bound
from fedlib.theory.bounds import gaussian_mean as gaussian_mean
from fedlib.theory.bounds import lipschitz_bound as lipschitz_bound
from fedlib.theory.bounds import many_rounds_bound as many_rounds_bound
from fedlib.theory.bounds import noisy_sgd_bound as noisy_sgd_bound
from fedlib.theory.bounds import privacy_bound as privacy_bound
from fedlib.theory.exact import Randomized, exact_gap, exact_risks
from fedlib.theory.exact import leave_one_out_gap as leave_one_out_gap
from fedlib.theory.exact import outcomes_of as outcomes_of
from fedlib.theory.information import bin_labels as bin_labels
from fedlib.theory.information import exact_information
from fedlib.theory.information import histogram_information as histogram_information
from fedlib.theory.information import mutual_information as mutual_information
from fedlib.theory.monte_carlo import Estimate as Estimate
from fedlib.theory.monte_carlo import estimate_spread as estimate_spread
from fedlib.theory.monte_carlo import simulate_gap
from fedlib.theory.regression import (
    fixed_design_gap,
    regression_gap,
    regression_information,
)
from fedlib.theory.regression import fourier_information as fourier_information
from fedlib.theory.regression import growing_federation as growing_federation
from fedlib.theory.regression import regression_psi as regression_psi
from fedlib.theory.unequal import Node as Node
from fedlib.theory.unequal import bregman_bound as bregman_bound
from fedlib.theory.unequal import combine_gaps as combine_gaps
from fedlib.theory.unequal import effective_loss as effective_loss
from fedlib.theory.unequal import weighted_risks as weighted_risks

__all__ = [
    "Randomized",
    "budget_for_gap",
    "certified_risk",
    "exact_gap",
    "exact_information",
    "exact_risks",
    "fixed_design_gap",
    "held_out_bound",
    "inverse_dual",
    "privacy_information",
    "regression_gap",
    "regression_information",
    "simulate_gap",
    "sub_gaussian_bound",
]

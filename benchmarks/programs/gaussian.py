"""A Gaussian process from GPyTorch."""

from __future__ import annotations

import gpytorch
import torch

from . import Step
from .training import training


class _Model(gpytorch.models.ExactGP):
    def __init__(self, x: torch.Tensor, y: torch.Tensor) -> None:
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.mean = gpytorch.means.ConstantMean()
        self.kernel = gpytorch.kernels.GridInterpolationKernel(
            gpytorch.kernels.RBFKernel(), grid_size=40, grid_bounds=[(-0.2, 1.2)] * 2
        )

    def forward(self, x: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


def gp_interpolation(device: str, shrink: int) -> Step:
    """An exact GP on 3k points in a plane, with its kernel interpolated from a grid of 40x40."""
    x = torch.rand(3000 // shrink, 2).to(device)
    y = (6 * x).sin().sum(1) + 0.5 * torch.randn(len(x)).to(device)
    model = _Model(x, y).to(device)
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)

    def loss() -> torch.Tensor:
        torch.manual_seed(0)  # the estimate of the determinant draws random vectors
        return -likelihood(model(x), y)

    return training(model, loss)

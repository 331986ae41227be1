"""The likelihoods, one file each."""

from tuckerbox.likelihoods.bernoulli import Bernoulli
from tuckerbox.likelihoods.family import Family
from tuckerbox.likelihoods.gamma import Gamma
from tuckerbox.likelihoods.gaussian import Gaussian
from tuckerbox.likelihoods.negative_binomial import NegativeBinomial
from tuckerbox.likelihoods.poisson import Poisson
from tuckerbox.likelihoods.sqrt_gaussian import SqrtGaussian
from tuckerbox.likelihoods.student_t import StudentT
from tuckerbox.spec import FamilyName

FAMILIES: dict[FamilyName, Family] = {
    "gaussian": Gaussian(),
    "student_t": StudentT(),
    "bernoulli": Bernoulli(),
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
    "gamma": Gamma(),
    "sqrt_gaussian": SqrtGaussian(),
}

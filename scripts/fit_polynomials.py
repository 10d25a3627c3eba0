"""Prints the coefficients in src/base/math.h. Needs mpmath.

Each polynomial is a weighted least-squares fit at Chebyshev nodes, which is close to the best one.
The weight turns the polynomial's error into the relative error of the function that uses it.
"""

from collections.abc import Callable
from typing import Any

import mpmath as mp

Function = Callable[[Any], Any]
NODES = 96
mp.mp.dps = 80


def fit(name: str, terms: int, span: tuple[float, float], f: Function, weight: Function) -> None:
    middle, radius = mp.mpf(span[1] + span[0]) / 2, mp.mpf(span[1] - span[0]) / 2
    xs = [middle + radius * mp.cos(mp.pi * (i + 0.5) / NODES) for i in range(NODES)]
    rows = mp.matrix([[weight(x) * x**k for k in range(terms)] for x in xs])
    wanted = mp.matrix([weight(x) * f(x) for x in xs])
    solution = mp.lu_solve(rows.T * rows, rows.T * wanted)
    error = mp.norm(rows * solution - wanted, mp.inf)
    form = "{:.9g}f" if name.endswith("f32") else "{:.17g}"
    print(f"{name}, error 2^{float(mp.log(error, 2)):.1f}:")
    print("    {" + ", ".join(form.format(float(c)) for c in solution) + "}")


def fit_odd(name: str, terms: int, limit: float, f: Function) -> None:
    """f(x) = x + x^3 P(x^2)."""
    fit(name, terms, (0, limit**2), lambda z: (f(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, lambda z: z)


for kind, count in ("f32", 5), ("f64", 11):
    fit(f"exp_{kind}", count, (-0.347, 0.347), lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2)
fit("log_f32", 8, (-0.293, 0.415), lambda f: (mp.log1p(f) - f) / f**2, abs)
fit_odd("log_f64", 8, 0.1716, mp.atanh)
fit_odd("tanh_f32", 5, 0.625, mp.tanh)
fit_odd("tanh_f64", 12, 0.625, mp.tanh)
for kind, count in ("f32", 7), ("f64", 12):
    fit(f"erf_{kind}", count, (0, 1), lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda _: 1)
fit("erfc_f32", 6, (0, 3), lambda t: mp.log(mp.erfc(1 + t)), lambda t: mp.erfc(1 + t))
fit(
    "erfc_f64",
    13,
    (0, 0.625),
    lambda t: mp.erfc(1 + 3 * t / (1 - t)) * mp.exp((1 + 3 * t / (1 - t)) ** 2),
    lambda t: mp.exp(-((1 + 3 * t / (1 - t)) ** 2)),
)
fit_odd("sin_f64", 6, 0.8, mp.sin)
fit("cos_f64", 7, (0, 0.64), lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: z)

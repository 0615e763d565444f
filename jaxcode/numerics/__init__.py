"""Special functions, quadrature and bases."""

from jaxcode import runtime as runtime

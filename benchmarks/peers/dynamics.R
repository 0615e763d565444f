# The note's sixteen simulations. Prints the best time of five, in seconds.
library(deSolve)
lag <- function(t, y, p) {
  k <- p$alpha * t + p$beta * y
  normaliser <- if (k < 1e-3) k^2 / 6 else k + log1p(-exp(-2 * k)) - log(2 * k)
  values <- plogis(k * p$similarity - normaliser - log(3))
  list(sum((values - sum(values) / 4)^2) / 3 - y)
}
simulate <- function() {
  for (law in list(c(1, 500), c(15, 0))) for (foils in list(c(0, .05, .1), c(0, .25, .5)))
    for (target in c(.55, .75, .9, .95))
      ode(0, seq(0, 2.5, .1), lag, list(alpha = law[1], beta = law[2], similarity = c(foils, target)),
          rtol = 1e-7, atol = 1e-10)
}
cat(min(replicate(5, system.time(simulate())[["elapsed"]])))

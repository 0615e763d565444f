data {
  int count;
  vector[count] toward;  // The stimulus, signed by the answer given.
  vector[count] time;
}
parameters {
  real<lower=0> noise;
  real<lower=0> bound;
  real<lower=0> non_decision;
}
model {
  profile("likelihood") {
    time ~ wiener(2 * bound, non_decision, 0.5, toward / noise);
  }
}
generated quantities {
  real total = wiener_lpdf(time | 2 * bound, non_decision, 0.5, toward / noise);
}

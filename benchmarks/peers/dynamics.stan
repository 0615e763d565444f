functions {
  vector values(real kappa, data vector similarity) {
    real normaliser = kappa < 1e-3 ? square(kappa) / 6 : kappa + log1m_exp(-2 * kappa) - log(2 * kappa);
    return inv_logit(kappa * similarity - (normaliser + log(3)));
  }
  vector lag(real t, vector w, real alpha, real beta, data vector similarity) {
    return [beta * variance(values(alpha * t + w[1], similarity)) - w[1]]';
  }
}
data {
  int N;
  array[N] vector[4] similarity;
  array[N] real time;
  real tolerance;
}
parameters {
  real alpha;
  real beta;
}
transformed parameters {
  vector[N] kappa;
  profile("solve") {
    for (n in 1:N)
      kappa[n] = alpha * time[n] + ode_rk45_tol(lag, [0]', 0, {time[n]}, tolerance, tolerance / 10,
                                                100000, alpha, beta, similarity[n])[1, 1];
  }
}
model {
  target += mean(kappa);
}

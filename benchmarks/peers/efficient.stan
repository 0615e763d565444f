data {
  int blocks;
  int subjects;
  array[blocks] int subject;
  array[blocks] int prior;
  array[blocks] vector[200] lead;
  array[blocks] matrix[200, 5] slope;
  array[blocks] matrix[200, 5] variance;
  matrix[5, 3] to_fine;
  vector[13] centre;
  matrix[13, 13] root;
}
parameters {
  vector[13] white;
  array[subjects] vector[3] shared_offset;
  array[blocks] vector[3] noise_offset;
  vector[subjects] p_offset;
}
transformed parameters {
  // Stan has no metric that is dense in one block, so the group's values are whitened here.
  vector[13] group = centre + root * white;
}
model {
  array[3] vector[3] log_noise = {group[1:3], group[4:6], group[7:9]};
  real log_p = group[10];
  vector[3] spread = exp(group[11:13]);
  vector[subjects] half = (1 - exp(log_p + spread[3] * p_offset)) / 2;
  for (c in 1:3) log_noise[c] ~ normal(log(89.99 / 4), 1.25);
  log_p ~ normal(0, 0.75);
  target += gamma_lupdf(spread | 2, 4) + sum(group[11:13]);
  p_offset ~ std_normal();
  for (s in 1:subjects) shared_offset[s] ~ std_normal();
  for (b in 1:blocks) {
    vector[3] deviation = spread[1] * shared_offset[subject[b]] + spread[2] * noise_offset[b];
    vector[5] squared = square(to_fine * exp(log_noise[prior[b]] + deviation));
    noise_offset[b] ~ std_normal();
    target += sum(log(erfc(-(lead[b] + slope[b] * (half[subject[b]] * squared))
                           .* inv_sqrt(variance[b] * (2 * squared)))));
  }
}

// The models of latent_models.py. theta is the intercept, the slope, then the variance parameters.
#include <TMB.hpp>

enum model_code { POISSON, BERNOULLI, SLOPES, SERIES, CROSSED, FIELD };

template <class Type>
Type objective_function<Type>::operator()() {
  DATA_INTEGER(model);
  DATA_VECTOR(y);
  DATA_VECTOR(x);
  DATA_IVECTOR(first);
  DATA_IVECTOR(second);
  PARAMETER_VECTOR(theta);
  PARAMETER_VECTOR(u);

  vector<Type> eta = theta(0) + theta(1) * x;
  Type sd = exp(theta(2)), loss = 0;
  int n = y.size(), size = u.size();

  if (model == POISSON || model == BERNOULLI) {
    loss -= dnorm(u, Type(0), sd, true).sum();
    for (int i = 0; i < n; i++) eta(i) += u(first(i));
  } else if (model == SLOPES) {
    Type slope_sd = exp(theta(3)), rho = tanh(theta(4));
    Type lean = rho * slope_sd / sd, rest = slope_sd * sqrt(1 - rho * rho);
    for (int g = 0; g < size; g += 2)
      loss -= dnorm(u(g), Type(0), sd, true) + dnorm(u(g + 1), lean * u(g), rest, true);
    for (int i = 0; i < n; i++) eta(i) += u(2 * first(i)) + u(2 * first(i) + 1) * x(i);
  } else if (model == SERIES) {
    Type phi = tanh(theta(3));
    loss -= dnorm(u(0), Type(0), sd / sqrt(1 - phi * phi), true);
    for (int t = 1; t < size; t++) loss -= dnorm(u(t), phi * u(t - 1), sd, true);
    eta += u;
  } else if (model == CROSSED) {
    int split = first.maxCoeff() + 1;
    Type other_sd = exp(theta(3));
    for (int j = 0; j < size; j++) loss -= dnorm(u(j), Type(0), j < split ? sd : other_sd, true);
    for (int i = 0; i < n; i++) eta(i) += u(first(i)) + u(split + second(i));
  } else {
    Type squares = Type(0.1) * (u * u).sum();
    for (int e = 0; e < first.size(); e++) {
      Type step = u(first(e)) - u(second(e));
      squares += step * step;
    }
    loss += squares / (2 * sd * sd) + Type(size) * theta(2);
    eta += u;
  }

  for (int i = 0; i < n; i++) {
    Type mean_term = exp(eta(i));
    loss += (model == BERNOULLI ? log(1 + mean_term) : mean_term) - y(i) * eta(i);
  }
  return loss;
}

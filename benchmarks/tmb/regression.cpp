// Regression with N(0, 10^2) priors. The first coefficient is kept; the rest are random.
#include <TMB.hpp>

enum family_code { LOGISTIC, POISSON, STUDENT };

template <class Type>
Type objective_function<Type>::operator()() {
  DATA_INTEGER(family);
  DATA_MATRIX(X);
  DATA_VECTOR(y);
  PARAMETER(kept);
  PARAMETER_VECTOR(rest);

  vector<Type> beta(X.cols());
  beta << kept, rest;
  vector<Type> eta = X * beta;

  Type loss = Type(0.005) * (beta * beta).sum();
  for (int i = 0; i < y.size(); i++) {
    if (family == LOGISTIC) {
      loss += log(Type(1) + exp(eta(i))) - y(i) * eta(i);
    } else if (family == POISSON) {
      loss += exp(eta(i)) - y(i) * eta(i);
    } else {
      Type residual = y(i) - eta(i);
      loss += Type(3) * log(Type(1) + residual * residual / Type(5));
    }
  }
  return loss;
}

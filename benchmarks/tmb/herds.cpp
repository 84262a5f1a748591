#include <TMB.hpp>

template <class Type>
Type objective_function<Type>::operator()() {
  DATA_VECTOR(incidence);
  DATA_VECTOR(size);
  DATA_IVECTOR(herd);
  DATA_IVECTOR(period);
  PARAMETER_VECTOR(u);
  PARAMETER_VECTOR(beta);
  PARAMETER(log_sd);

  Type sd = exp(log_sd);
  Type loss = -dnorm(u, Type(0), sd, true).sum();
  for (int i = 0; i < incidence.size(); i++) {
    Type p = invlogit(beta(period(i) - 1) + u(herd(i) - 1));
    loss -= dbinom(incidence(i), size(i), p, true);
  }
  ADREPORT(sd);
  return loss;
}

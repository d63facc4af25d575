// Elementary functions built from IEEE operations alone, so that no result depends on the C
// library's version. Use these, never <cmath>'s, for anything that reaches a logit or a sample.
#pragma once

namespace larder::kernels::math {

double exp(double x);
double log(double x);                      // x > 0
double pow(double base, double exponent);  // base > 0

inline double softplus(double x) { return !(x <= 30) ? x : log(1 + exp(x)); }

struct SinCos {
  double sin;
  double cos;
};
SinCos sin_cos(double radians);  // |radians| < 2^30

}  // namespace larder::kernels::math

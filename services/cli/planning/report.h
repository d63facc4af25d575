// A forecast, for people and for programs.
#pragma once

#include <string>

#include "services/cli/planning/forecast.h"

namespace larder::cli {

struct Subject {
  std::string name;
  const families::Model& model;
  const Machine& machine;
};

std::string forecast_table(const Subject& subject, const Forecast& forecast);
std::string forecast_json(const Subject& subject, const Forecast& forecast);

}  // namespace larder::cli

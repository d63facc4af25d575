// Why a request is not served. Each protocol words it in its own error shape.
#pragma once

#include <string>

#include "shared/base/error.h"

namespace larder::gateway::generation {

class RequestError : public base::Error {
 public:
  RequestError(int http_status, const std::string& message, std::string field_name = {},
               std::string error_code = {})
      : Error(message),
        status(http_status),
        field(std::move(field_name)),
        code(std::move(error_code)) {}

  int status;
  std::string field;  // empty if no single one is at fault
  std::string code;
};

}  // namespace larder::gateway::generation

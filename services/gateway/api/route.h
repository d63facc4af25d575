// A POST route works in two steps, so that the loop never waits for a parser, a template or the
// tokenizer. Either step may throw a RequestError.
#pragma once

#include <functional>
#include <memory>

#include "services/gateway/api/body.h"
#include "services/gateway/generation/generation.h"
#include "services/gateway/http/message.h"
#include "shared/base/tenant.h"

namespace larder::gateway::api {

class Attachments;
class ResponseStore;

// What the first step is given. `parser` is for JSON within the body's strings.
struct Call {
  const generation::Model& model;
  Field body;
  JsonParser& parser;
  base::Tenant tenant;       // the caller
  ResponseStore& responses;  // it outlives every reply, and any thread may use it
  Attachments& attachments;
};

// The second step, called once on the loop's thread. The body is gone by then, and the step sets
// the charge to what the request holds in its place.
using Start = std::function<std::unique_ptr<http::Reply>(const generation::Context&)>;

// The first step, on the worker's thread. It may run twice: see Attachments.
using Prepare = Start (*)(const Call&);

// Before that, and before the model is loaded for it.
using Screen = void (*)(const Field& body);

}  // namespace larder::gateway::api

// A loaded model, as the gateway has it. Only the loop's thread may use it.
#pragma once

#include <chrono>
#include <memory>

#include "services/gateway/generation/activity.h"
#include "services/gateway/generation/media_reader.h"
#include "services/gateway/generation/metrics.h"
#include "services/gateway/generation/model.h"
#include "services/gateway/link/compute_client.h"
#include "services/gateway/link/loader_client.h"
#include "shared/base/instance.h"

namespace larder::gateway {

struct LinkTimes {
  std::chrono::milliseconds compute_absence = std::chrono::seconds(60);
  // Less than the 10 s in which Prometheus expects a reply.
  std::chrono::milliseconds swap_silence = std::chrono::seconds(5);
  std::chrono::milliseconds loader_poll = std::chrono::seconds(1);
};

// What a request's first step uses on the worker's thread, which may be its last owner.
struct Frontend {
  // `decoder_bytes` is for a model that takes images or sounds.
  Frontend(http::Loop& loop, generation::Model loaded, std::size_t decoder_bytes)
      : model(std::move(loaded)), media(loop, model.senses, decoder_bytes) {}

  const generation::Model model;
  generation::MediaReader media;
};

struct Served {
  // `where` is the instance that has its loader and compute.
  Served(http::Loop& loop, base::Instance where, std::shared_ptr<Frontend> text,
         const LinkTimes& times)
      : instance(std::move(where)),
        frontend(std::move(text)),
        compute(loop, instance.endpoint("compute"), {times.compute_absence, times.swap_silence},
                [this] { return grammar_vocabulary(model()); }),
        loader(loop, instance.endpoint("loader"), times.loader_poll) {}

  const generation::Model& model() const { return frontend->model; }
  bool has_heard_from_services() const { return compute.up() && loader.status(); }

  base::Instance instance;
  std::shared_ptr<Frontend> frontend;
  std::size_t requests = 0;  // POST requests in flight
  generation::Metrics metrics;
  generation::Activities activities;
  link::ComputeClient compute;
  link::LoaderClient loader;
};

}  // namespace larder::gateway

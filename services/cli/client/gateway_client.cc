#include "services/cli/client/gateway_client.h"

#include <nlohmann/json.hpp>

#include "shared/base/json.h"
#include "shared/base/spelling.h"
#include "shared/base/units.h"

namespace larder::cli {
namespace {

using base::Json;

constexpr std::size_t kMaxEventBytes = base::kMiB;

// Null for a key that is missing.
const Json* find(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

template <typename Value>
void read(const Json& object, const char* key, Value& value) {
  if (const Json* found = find(object, key)) found->get_to(value);
}

wire::ComputeStatus parse_compute(const Json& service) {
  wire::ComputeStatus compute;
  read(service, "pid", compute.pid);
  read(service, "isa", compute.isa);
  read(service, "threads", compute.threads);
  read(service, "context", compute.context);
  read(service, "parallel", compute.parallel);
  return compute;
}

wire::GpuStatus parse_gpu(const Json& entry) {
  wire::GpuStatus gpu;
  read(entry, "backend", gpu.backend);
  read(entry, "number", gpu.number);
  read(entry, "name", gpu.name);
  read(entry, "state", gpu.state);
  read(entry, "reason", gpu.reason);
  read(entry, "bytes_total", gpu.bytes_total);
  read(entry, "bytes_used", gpu.bytes_used);
  read(entry, "layers", gpu.layers);
  read(entry, "experts", gpu.experts);
  return gpu;
}

wire::WorkerStatus parse_worker(const Json& entry) {
  wire::WorkerStatus worker{.is_on = entry.at("state") == "on"};
  read(entry, "address", worker.address);
  read(entry, "reason", worker.reason);
  read(entry, "share", worker.share);
  read(entry, "experts", worker.experts);
  read(entry, "experts_resident", worker.experts_resident);
  read(entry, "fallbacks", worker.fallbacks);
  return worker;
}

wire::DriveStatus parse_drive(const Json& entry) {
  wire::DriveStatus drive{.is_on = entry.value("state", "on") == "on"};
  read(entry, "path", drive.path);
  read(entry, "reason", drive.reason);
  return drive;
}

wire::LoaderStatus parse_loader(const Json& service, const Json& store) {
  wire::LoaderStatus loader;
  read(service, "pid", loader.pid);
  read(store, "io", loader.io);
  read(store, "dense_bytes", loader.dense_bytes);
  read(store, "dense_bytes_loaded", loader.dense_bytes_loaded);
  read(store, "memory_bytes", loader.memory_bytes);
  read(store, "expert_cache_bytes", loader.expert_cache_bytes);
  read(store, "experts_total", loader.experts_total);
  read(store, "experts_resident", loader.experts_resident);
  read(store, "hits", loader.hits);
  read(store, "misses", loader.misses);
  read(store, "bytes_read", loader.bytes_read);
  loader.integrity.damaged_reads = store.value("damaged_reads", 0UL);
  loader.integrity.repairs = store.value("repairs", 0UL);
  return loader;
}

// A gateway of release 0.1 has no list, and one model.
std::vector<ServedModel> parse_models(const Json& reply, const InstanceStatus& status) {
  const Json* entries = find(reply, "models");
  if (entries == nullptr) {
    return {{.id = status.model,
             .memory_bytes = status.loader ? status.loader->memory_bytes : 0,
             .context = status.compute ? status.compute->context : 0}};
  }
  std::vector<ServedModel> models;
  for (const Json& entry : *entries) {
    ServedModel& model = models.emplace_back();
    read(entry, "id", model.id);
    read(entry, "task", model.task);
    read(entry, "state", model.state);
    read(entry, "bytes", model.bytes);
    read(entry, "memory_bytes", model.memory_bytes);
    read(entry, "context", model.context);
    read(entry, "requests", model.requests);
  }
  return models;
}

std::string to_json(const ChatRequest& request, const std::string& model) {
  Json body = {{"stream", true}, {"return_progress", true}};
  if (!model.empty()) body["model"] = model;
  for (const ChatMessage& message : request.messages)
    body["messages"].push_back(message_to_json(message));
  std::string json = base::dump_json(body);
  for (const std::string& field : request.fields) json.insert(json.size() - 1, "," + field);
  return json;
}

void throw_if_error(const Json& reply) {
  if (const Json* error = find(reply, "error")) {
    const Json* message = find(*error, "message");
    throw RequestError(message != nullptr ? message->get<std::string>() : base::dump_json(*error));
  }
}

void take_chunk(const Json& chunk, const ChatHandlers& handlers, std::optional<Timings>& timings) {
  throw_if_error(chunk);
  if (const Json* progress = find(chunk, "prompt_progress")) {
    std::optional<double> seconds_left;
    if (const Json* left = find(*progress, "time_left_ms"))
      seconds_left = left->get<double>() / 1000;
    handlers.on_prompt_progress(progress->at("processed"), progress->at("total"), seconds_left);
  }
  for (const Json& choice : chunk.at("choices")) {
    std::string text, reasoning;
    read(choice.at("delta"), "reasoning_content", reasoning);
    if (!reasoning.empty()) handlers.on_reasoning(reasoning);
    read(choice.at("delta"), "content", text);
    if (!text.empty()) handlers.on_text(text);
  }
  if (const Json* found = find(chunk, "timings")) {
    timings.emplace();
    timings->prompt_tokens = found->value("cache_n", 0UL) + found->value("prompt_n", 0UL);
    read(*found, "predicted_n", timings->tokens);
    read(*found, "predicted_per_second", timings->tokens_per_second);
    read(*found, "expert_hits", timings->hits);
    read(*found, "expert_misses", timings->misses);
    read(*found, "draft_n", timings->drafted);
    read(*found, "draft_n_accepted", timings->accepted);
    for (const Json& choice : chunk.at("choices")) {
      timings->cut_short = choice.value("finish_reason", Json()) == "length";
    }
  }
}

// The gateway knows a file only by its place in the request.
std::string with_file_name(std::string error, const ChatRequest& request) {
  for (std::size_t message = 0; message < request.messages.size(); ++message) {
    const std::vector<Attachment>& attachments = request.messages[message].attachments;
    for (std::size_t part = 0; part < attachments.size(); ++part) {
      const std::string place = fmt::format("'messages[{}].content[{}]'", message, part);
      if (error.starts_with(place)) return error.replace(0, place.size(), attachments[part].name);
    }
  }
  return error;
}

[[noreturn]] void fail_shape(const std::string& url, const Json::exception& error) {
  base::fail("{} does not answer as Larder's gateway does: {}", url, error.what());
}

}  // namespace

GatewayClient::GatewayClient(std::string_view url, std::string api_key, Trust trust)
    : url_(without_trailing_slashes(url)), api_key_(std::move(api_key)), trust_(std::move(trust)) {
  if (!base::contains(url_, "://"))
    url_.insert(0, trust_.authorities.empty() ? "http://" : "https://");
  if (url_.ends_with("/v1")) url_.resize(url_.rfind('/'));
}

std::string GatewayClient::call(std::string_view route, HttpRequest request) const try {
  request.url = url_ + std::string(route);
  request.token = api_key_;
  request.use_proxy = false;
  request.trust = trust_;
  HttpReply reply = fetch(request);
  if (reply.ok()) return std::move(reply.body);
  if (reply.status == 401) base::fail("{} needs its API key; set LARDER_API_KEY", url_);
  if (reply.body.starts_with('{')) throw_if_error(base::parse_json(reply.body, request.url));
  base::fail<RequestError>("{} answered {}", request.url, reply.status);
} catch (const UntrustedServer& error) {
  base::fail(
      "{}\n--cacert names a certificate to trust, and on the server's machine --instance needs "
      "none",
      error.what());
}

std::string GatewayClient::model_query() const {
  return model_.empty() ? "" : "?model=" + escape_path(model_);
}

void GatewayClient::load_model() const { call("/props" + model_query(), {}); }

InstanceStatus GatewayClient::status(std::chrono::seconds max_silence) const try {
  const Json reply =
      base::parse_json(call("/status" + model_query(), {.max_silence = max_silence}), url_);
  InstanceStatus status{.json = base::dump_json(reply, 2)};
  read(reply, "ready", status.ready);
  read(reply, "model", status.model);
  if (const Json* modalities = find(reply, "modalities")) {
    read(*modalities, "vision", status.takes_images);
    read(*modalities, "audio", status.takes_sounds);
  }
  if (const Json* drafts = find(reply, "drafts")) {
    read(*drafts, "drafted", status.drafted);
    read(*drafts, "accepted", status.accepted);
  }
  const Json& services = reply.at("services");
  read(services.at("gateway"), "pid", status.gateway_pid);
  if (const Json* compute = find(services, "compute")) status.compute = parse_compute(*compute);
  if (const Json* gpus = find(reply, "gpus"); gpus != nullptr && status.compute) {
    for (const Json& gpu : *gpus) status.compute->gpus.push_back(parse_gpu(gpu));
  }
  if (const Json* workers = find(reply, "workers"); workers != nullptr && status.compute) {
    for (const Json& worker : *workers) status.compute->workers.push_back(parse_worker(worker));
  }
  if (const Json* loader = find(services, "loader")) {
    status.loader = parse_loader(*loader, reply.at("store"));
    for (const Json& drive : reply.at("drives"))
      status.loader->drives.push_back(parse_drive(drive));
  }
  status.models = parse_models(reply, status);
  return status;
} catch (const Json::exception& error) {
  fail_shape(url_, error);
}

void GatewayClient::complete(const wire::Generate& request) const {
  const wire::Sampling& sampling = request.sampling;
  const Json body{{"prompt", request.tokens},
                  {"max_tokens", request.max_tokens},
                  {"temperature", sampling.temperature},
                  {"top_k", sampling.top_k},
                  {"top_p", sampling.top_p},
                  {"min_p", sampling.min_p},
                  {"repetition_penalty", sampling.repetition_penalty},
                  {"seed", sampling.seed},
                  {"ignore_eos", true},
                  {"stream", true}};
  std::string events;
  call("/v1/completions", {.json = base::dump_json(body),
                           .on_body = [&](long, std::string_view piece) { events += piece; }});
  if (events.find(R"("finish_reason":"length")") == std::string::npos) {
    base::fail<RequestError>("the answer from {} broke off", url_);
  }
}

Timings GatewayClient::chat(const ChatRequest& request, const ChatHandlers& handlers) const try {
  std::optional<Timings> timings;
  std::string pending;
  const auto take = [&](long /*status*/, std::string_view piece) {
    pending += piece;
    std::size_t start = 0;
    for (std::size_t end = 0; (end = pending.find('\n', start)) != std::string::npos;
         start = end + 1) {
      const std::string_view line = std::string_view(pending).substr(start, end - start);
      if (line.starts_with(':')) handlers.on_silence();
      if (!line.starts_with("data:")) continue;
      const std::string_view data = base::trim(line.substr(line.find(':') + 1));
      if (data != "[DONE]") take_chunk(base::parse_json(data, url_), handlers, timings);
    }
    if (pending.erase(0, start).size() > kMaxEventBytes)
      base::fail("{} sent an endless line", url_);
  };
  call("/v1/chat/completions", {.json = to_json(request, model_), .on_body = take});
  if (!timings) base::fail<RequestError>("the answer from {} broke off", url_);
  return *timings;
} catch (const RequestError& error) {
  throw RequestError(with_file_name(error.what(), request));
} catch (const Json::exception& error) {
  fail_shape(url_, error);
}

}  // namespace larder::cli

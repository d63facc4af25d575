// The gateway's HTTP routes, as the verbs use them. The verb's main thread owns it.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "services/cli/client/chat_message.h"
#include "services/cli/http/client.h"
#include "shared/wire/messages.h"

namespace larder::cli {

struct ServedModel {
  bool generates() const { return task == "generation"; }

  std::string id;
  std::string task = "generation";
  std::string state = "loaded";  // or "loading", or "unloaded"
  std::uint64_t bytes = 0;
  std::uint64_t memory_bytes = 0;
  std::uint32_t context = 0;
  std::uint32_t requests = 0;
};

struct InstanceStatus {
  std::string json;  // the whole reply, indented
  bool ready = false;
  std::string model;
  bool takes_images = false;
  bool takes_sounds = false;
  std::int32_t gateway_pid = 0;
  std::uint64_t drafted = 0;
  std::uint64_t accepted = 0;
  std::optional<wire::ComputeStatus> compute;  // empty while it is down
  std::optional<wire::LoaderStatus> loader;
  std::vector<ServedModel> models;  // all of the server's; the rest is of `model`
};

struct ChatRequest {
  std::vector<ChatMessage> messages;
  std::vector<std::string> fields;  // further members of the body, such as "top_k":20
};

struct ChatHandlers {
  std::function<void(std::uint64_t processed, std::uint64_t total,
                     std::optional<double> seconds_left)>
      on_prompt_progress;
  std::function<void(const std::string&)> on_text;
  std::function<void(const std::string&)> on_reasoning;
  std::function<void()> on_silence;  // after each few seconds in which nothing else has come
};

struct Timings {
  std::uint64_t tokens = 0;
  double tokens_per_second = 0;
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t drafted = 0;
  std::uint64_t accepted = 0;
  bool cut_short = false;  // by max_tokens or the context
  std::uint64_t prompt_tokens = 0;
};

// The gateway refused a request or failed it, and may still serve the next.
class RequestError : public base::Error {
 public:
  using Error::Error;
};

// Each call throws a RequestError, a NetworkError or Stopped.
class GatewayClient {
 public:
  // `url` may end in "/v1", as the base URL of an SDK does.
  GatewayClient(std::string_view url, std::string api_key, Trust trust = {});

  const std::string& url() const { return url_; }  // without "/v1" or a last slash
  const Trust& trust() const { return trust_; }

  // For every later call. A server of several models needs it.
  void use_model(std::string id) { model_ = std::move(id); }

  // Returns when the model is loaded, however long that takes.
  void load_model() const;

  InstanceStatus status(std::chrono::seconds max_silence = std::chrono::seconds(10)) const;

  // Streams one answer. An exception closes the connection, which cancels the request.
  Timings chat(const ChatRequest& request, const ChatHandlers& handlers) const;

  // Streams the completion that compute would give this request, to its last token, and drops it.
  void complete(const wire::Generate& request) const;

 private:
  std::string call(std::string_view route, HttpRequest request) const;
  std::string model_query() const;

  std::string url_;
  std::string api_key_;
  Trust trust_;
  std::string model_;
};

}  // namespace larder::cli

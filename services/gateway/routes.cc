#include "services/gateway/routes.h"

#include <algorithm>
#include <array>

#include "services/gateway/api/anthropic/routes.h"
#include "services/gateway/api/anthropic/wording.h"
#include "services/gateway/api/embeddings/routes.h"
#include "services/gateway/api/ollama/catalog.h"
#include "services/gateway/api/ollama/routes.h"
#include "services/gateway/api/ollama/wording.h"
#include "services/gateway/api/openai/errors.h"
#include "services/gateway/api/openai/routes.h"
#include "services/gateway/api/responses/routes.h"
#include "services/gateway/api/score/routes.h"
#include "services/gateway/dashboard/files.h"
#include "services/gateway/model_routes.h"
#include "services/gateway/prometheus.h"
#include "services/gateway/text_routes.h"

namespace larder::gateway {
namespace {

constexpr Route chat_route(std::string_view path, api::Prepare prepare,
                           api::Screen screen = nullptr) {
  return {path, prepare, nullptr, true, screen};
}

constexpr Route burst_route(std::string_view path, api::Prepare prepare) {
  return {.path = path, .prepare = prepare, .comes_in_bursts = true};
}

constexpr std::array kRoutes = {
    Route{"/health"},
    Route{"/status", nullptr, status_report},
    Route{"/experts", nullptr, experts_report},
    Route{"/metrics", nullptr, metrics_report},
    Route{"/props"},
    Route{"/tokenizer_info"},
    Route{.path = "/v1/models", .list = list_models},
    Route{kModelPath},
    Route{"/v1/completions", openai::complete_text},
    chat_route("/v1/chat/completions", openai::complete_chat),
    chat_route("/v1/responses", responses::create_response),
    Route{kResponsePath},
    chat_route("/v1/messages", anthropic::create_message),
    chat_route("/v1/messages/count_tokens", anthropic::count_tokens),
    burst_route("/v1/embeddings", embeddings::create_embeddings),
    burst_route("/v1/rerank", embeddings::rerank),
    burst_route("/v2/rerank", embeddings::rerank),
    burst_route("/v1/reranking", embeddings::rerank),
    burst_route("/api/embed", embeddings::embed_as_ollama),
    burst_route("/api/embeddings", embeddings::embed_one_as_ollama),
    Route{"/completion", openai::complete_as_llama_cpp},
    Route{"/completions", openai::complete_as_llama_cpp},
    Route{"/infill", openai::infill},
    Route{"/tokenize", tokenize},
    Route{"/detokenize", detokenize},
    chat_route("/apply-template", apply_template),
    chat_route("/v1/score", score::score_choices),
    chat_route("/api/chat", ollama::complete_chat, ollama::refuse_unloading),
    chat_route("/api/generate", ollama::complete_text, ollama::refuse_unloading),
    Route{.path = "/api/tags", .list = ollama::list_models},
    Route{.path = "/api/ps", .list = ollama::list_loaded},
    Route{.path = "/api/version", .list = ollama::describe_version},
    Route{.path = "/api/show", .show = ollama::show_model},
};

// A route's path that ends in a slash stands for all that start with it.
std::optional<Route> find_exactly(std::string_view path) {
  const auto* route = std::ranges::find_if(kRoutes, [&](const Route& one) {
    return one.path.ends_with('/') ? path.starts_with(one.path) : path == one.path;
  });
  return route == kRoutes.end() ? std::nullopt : std::optional(*route);
}

bool is_anthropics(std::string_view path) {
  return path.starts_with("/v1/messages") || path.starts_with("/messages");
}

}  // namespace

std::optional<Route> find_route(const std::string& path) {
  if (dashboard::has_file(path)) return Route{path};
  if (const std::optional<Route> route = find_exactly(path)) return route;
  return find_exactly(path.starts_with("/v1/") ? path.substr(3) : "/v1" + path);
}

generation::RequestError refuse_path(std::string_view path) {
  return ollama::refusal_of(path).value_or(
      generation::RequestError(404, fmt::format("no route {:.80}", path)));
}

std::string error_json(std::string_view path, const generation::RequestError& error) {
  if (path.starts_with("/api/")) return ollama::error_json(error);
  return (is_anthropics(path) ? anthropic::error_json : openai::error_json)(error);
}

}  // namespace larder::gateway

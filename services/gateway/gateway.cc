#include "services/gateway/gateway.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "services/gateway/api/answer.h"
#include "services/gateway/api/attachments.h"
#include "services/gateway/dashboard/files.h"
#include "services/gateway/health.h"
#include "services/gateway/model_routes.h"
#include "services/gateway/preparation.h"
#include "services/gateway/routes.h"
#include "services/gateway/status.h"
#include "services/gateway/stored_responses.h"
#include "shared/base/instance.h"
#include "shared/base/log.h"
#include "shared/base/log_text.h"

namespace larder::gateway {
namespace {

using generation::RequestError;

constexpr std::size_t kMostLoggedErrorBytes = 256;

std::unique_ptr<http::Reply> error_reply(const http::Request& request, const RequestError& error,
                                         http::Headers headers = {}) {
  http::Head head = api::error_head(error);
  head.headers.merge(headers);
  return http::whole_reply(error_json(request.path, error), head);
}

Guard make_guard(const base::Listener& listener, const base::ServerOptions& options) {
  const bool loopback = base::is_loopback(listener.address);
  if (!loopback && options.api_keys.empty()) {
    base::fail<base::UsageError>("{} is open to other machines, so it needs --api-key",
                                 listener.address);
  }
  Guard guard{loopback, options.allowed_hosts, options.allowed_origins, {}, options.isolate_keys};
  std::ranges::transform(options.api_keys, std::back_inserter(guard.keys), base::tenant_of);
  guard.hosts.push_back(http::lower_case(options.host));
  return guard;
}

}  // namespace

std::unique_ptr<http::Reply> Gateway::turn_away(const http::Request& request,
                                                const RequestError& error, http::Headers headers) {
  refusals_.add(request, error);
  return error_reply(request, error, std::move(headers));
}

std::unique_ptr<http::Reply> Gateway::screen_method(const http::Request& request,
                                                    std::string_view path, bool takes_post) {
  std::vector<std::string_view> methods{"GET", "HEAD"};
  if (takes_post) methods = {"POST"};
  if (path == kResponsePath) methods.emplace_back("DELETE");
  if (std::ranges::count(methods, request.method) > 0) return nullptr;
  const std::string allowed = fmt::format("{}", fmt::join(methods, ", "));
  // On this status alone Codex turns to POST at once, and does not try again.
  if (http::lower_case(request.header("upgrade").value_or("")) == "websocket")
    return turn_away(request, RequestError(426, "WebSockets are not served; use " + allowed));
  return turn_away(request, RequestError(405, fmt::format("{} takes only {}", path, allowed)),
                   {{"Allow", allowed}});
}

template <typename Make>
std::unique_ptr<http::Reply> Gateway::reply_or_error(const http::Request& request,
                                                     const Make& make) {
  try {
    return make();
  } catch (const RequestError& error) {
    return turn_away(request, error);
  } catch (const std::exception& error) {
    base::log_error("{}: {}", request.id, base::loggable(error.what(), kMostLoggedErrorBytes));
    return turn_away(request, RequestError(500, error.what()));
  }
}

// A POST in flight: first with the worker, then whatever reply its route starts.
class Gateway::PreparedReply : public http::Reply {
 public:
  PreparedReply(Gateway& gateway, const Route& route, http::Request& request,
                const http::Task& wake, http::Charge& charge)
      : gateway_(gateway),
        request_{.id = request.id, .method = request.method, .path = request.path},
        context_{gateway.compute_,
                 gateway.media_,
                 gateway.metrics_,
                 gateway.activities_,
                 wake,
                 charge,
                 {request.id, route.path, gateway.guard_.check_key(request)}},
        preparation_(std::in_place,
                     Preparation::Means{gateway.loop_, gateway.worker_, gateway.model_,
                                        gateway.responses_, context_},
                     route.prepare, std::move(request.body)) {
    ++gateway.requests_;
  }

  PreparedReply(const PreparedReply&) = delete;
  PreparedReply& operator=(const PreparedReply&) = delete;
  ~PreparedReply() override { --gateway_.requests_; }

  std::optional<http::Part> poll() override {
    if (!reply_) {
      reply_ = gateway_.reply_or_error(request_, [this] {
        const api::Start start = preparation_.value().poll();
        return start ? start(context_) : nullptr;
      });
      if (!reply_) return {};
      preparation_.reset();
    }
    return reply_->poll();
  }

 private:
  Gateway& gateway_;
  http::Request request_;
  generation::Context context_;
  std::optional<Preparation> preparation_;
  std::unique_ptr<http::Reply> reply_;
};

Gateway::Gateway(http::Loop& loop, const base::Listener& listener, base::Instance instance,
                 const base::ServerOptions& options, generation::Model model, const Limits& limits)
    : loop_(loop),
      limits_(limits),
      instance_(std::move(instance)),
      guard_(make_guard(listener, options)),
      public_metrics_(options.public_metrics),
      model_(std::move(model)),
      refusals_(loop),
      compute_(loop, instance_.endpoint("compute"), {limits.compute_absence, limits.swap_silence},
               [this] { return grammar_vocabulary(model_); }),
      loader_(loop, instance_.endpoint("loader"), limits.loader_poll),
      media_(loop, model_.senses, limits.decoder_bytes),
      server_(loop, listener, *this, limits.http) {}

std::unique_ptr<http::Reply> Gateway::screen(const http::Request& request) {
  return reply_or_error(request, [&] {
    guard_.check_source(request);
    // A browser asks this without a key.
    if (request.method == "OPTIONS" && !guard_.cors_headers(request).empty())
      return http::whole_reply("", {204, {}});
    const std::optional<Route> route = find_route(request.path);
    const std::string_view path = route ? route->path : "";
    const bool is_public = path == "/health" || dashboard::has_file(request.path) ||
                           (public_metrics_ && path == "/metrics");
    if (!is_public) guard_.check_key(request);
    if (!route) throw RequestError(404, fmt::format("no route {:.80}", request.path));
    return screen_method(request, path, route->prepare != nullptr);
  });
}

// A balancer asks several times a second, so its 503s are not logged.
std::unique_ptr<http::Reply> Gateway::report_health(const http::Request& request) const {
  const std::string fault =
      is_draining_ ? "the server is stopping" : find_fault(compute_, loader_.status());
  return fault.empty() ? http::whole_reply(R"({"status":"ok"})")
                       : error_reply(request, RequestError(503, fault));
}

// For a route that needs no other service, and no body.
std::unique_ptr<http::Reply> Gateway::answer_at_once(const http::Request& request,
                                                     std::string_view path, http::Charge& charge) {
  if (path == "/health") return report_health(request);
  if (path == "/props") return http::whole_reply(describe_properties(model_, compute_.status()));
  if (path == "/tokenizer_info") return http::whole_reply(describe_tokenizer(model_));
  if (path == kResponsePath) {
    const base::Tenant tenant = guard_.check_key(request);
    const std::string id = request.path.substr(request.path.rfind('/') + 1);
    return request.method == "DELETE" ? delete_response(responses_, tenant, id)
                                      : get_response(responses_, tenant, id, charge);
  }
  if (dashboard::has_file(request.path)) return dashboard::file_reply(request.path);
  const std::string model = describe_model(model_, compute_.status(), started_);
  return http::whole_reply(
      path == kModelPath
          ? model
          : fmt::format(R"({{"object":"list","data":[{}],"has_more":false}})", model));
}

std::unique_ptr<http::Reply> Gateway::answer(http::Request request, const http::Task& wake,
                                             http::Charge& charge) {
  return reply_or_error(request, [&]() -> std::unique_ptr<http::Reply> {
    const Route route = find_route(request.path).value();
    if (route.report != nullptr) {
      Observed observed{instance_,   model_,    compute_,    metrics_,
                        activities_, requests_, is_draining_};
      if (route.report == status_report) observed.caller = guard_.check_key(request);
      return report(route.report, observed, loader_, wake);
    }
    if (route.prepare == nullptr) return answer_at_once(request, route.path, charge);
    if (!route.takes_media && request.body.size() > api::kMostTextBytes)
      throw RequestError(413, "the body is larger than " + base::format_bytes(api::kMostTextBytes));
    if (requests_ >= limits_.requests)
      throw RequestError(429, fmt::format("{} requests are in flight already", requests_));
    return std::make_unique<PreparedReply>(*this, route, request, wake, charge);
  });
}

std::unique_ptr<http::Reply> Gateway::refuse(const http::Request& request, int status,
                                             const std::string& message) {
  return turn_away(request, RequestError(status, message));
}

http::Headers Gateway::reply_headers(const http::Request& request) {
  http::Headers headers = guard_.cors_headers(request);
  headers["X-Request-Id"] = headers["Request-Id"] = request.id;
  return headers;
}

}  // namespace larder::gateway

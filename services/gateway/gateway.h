// The whole service on one loop: the HTTP server, its routes, and the models that it serves.
// Only the loop's thread may call it; a POST's first step runs on its Worker.
#pragma once

#include <cstddef>
#include <memory>

#include "services/gateway/api/response_store.h"
#include "services/gateway/guard.h"
#include "services/gateway/http/server.h"
#include "services/gateway/http/worker.h"
#include "services/gateway/models.h"
#include "services/gateway/refusal_log.h"
#include "shared/base/instance.h"
#include "shared/base/options.h"

namespace larder::gateway {

struct Route;

struct Limits {
  http::Limits http;
  std::size_t requests = 128;  // POST requests in flight
  LinkTimes links;
};

class Gateway : private http::Handler {
 public:
  // Throws if the listener is open to other machines and `options` have no API key.
  Gateway(http::Loop& loop, const base::Listener& listener, base::Instance instance,
          const base::ServerOptions& options, std::unique_ptr<Models> models,
          const Limits& limits = {});

  // It accepts no connection until its server is opened.
  http::Server& server() { return server_; }
  api::ResponseStore& responses() { return responses_; }
  bool has_heard_from_services() const { return models_->has_heard_from_services(); }

  // From now on /health gives 503, so that a balancer sends no more. Requests are still served.
  void start_draining() { is_draining_ = true; }
  bool is_idle() const { return requests_ == 0; }

 private:
  class LaterReply;
  struct Post;

  std::unique_ptr<http::Reply> screen(const http::Request& request) override;
  std::unique_ptr<http::Reply> answer(http::Request request, const http::Task& wake,
                                      http::Charge& charge) override;
  std::unique_ptr<http::Reply> refuse(const http::Request& request, int status,
                                      const std::string& message) override;
  http::Headers reply_headers(const http::Request& request) override;
  std::unique_ptr<http::Reply> answer_get(const http::Request& request, const Route& route,
                                          const http::Task& wake, http::Charge& charge);
  std::unique_ptr<http::Reply> answer_report(const http::Request& request, const Route& route,
                                             const http::Task& wake);
  std::unique_ptr<http::Reply> answer_show(http::Request& request, const Route& route,
                                           const http::Task& wake);
  // `make` is polled for a reply, and may throw a RequestError.
  std::unique_ptr<http::Reply> later(const http::Request& request,
                                     std::function<std::unique_ptr<http::Reply>()> make);
  std::unique_ptr<http::Reply> report_health(const http::Request& request) const;
  std::unique_ptr<http::Reply> screen_method(const http::Request& request, std::string_view path,
                                             bool takes_post);
  // Each of these logs a refusal.
  std::unique_ptr<http::Reply> turn_away(const http::Request& request,
                                         const generation::RequestError& error,
                                         http::Headers headers = {});
  template <typename Make>
  std::unique_ptr<http::Reply> reply_or_error(const http::Request& request, const Make& make);

  http::Loop& loop_;
  Limits limits_;
  base::Instance instance_;
  Guard guard_;
  bool public_metrics_;
  bool is_draining_ = false;
  std::unique_ptr<Models> models_;
  api::ResponseStore responses_;
  std::size_t requests_ = 0;
  std::size_t limited_requests_ = 0;  // those of them that count towards Limits::requests
  RefusalLog refusals_;
  http::Worker worker_;  // parses, renders and tokenizes
  http::Server server_;  // last, since its replies use all the rest
};

}  // namespace larder::gateway
